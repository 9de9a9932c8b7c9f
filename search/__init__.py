"""The coordinator: job spec, sampling, budget, selection, the job store, tracking and the registry."""
