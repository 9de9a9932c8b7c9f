"""Runs, artifacts and logged models in MLflow."""
