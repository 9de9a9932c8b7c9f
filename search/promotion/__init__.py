"""Checking a pick, registering it in MLflow's registry, and rolling back."""
