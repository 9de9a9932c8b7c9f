"""What a person sees in MLflow's interface."""
