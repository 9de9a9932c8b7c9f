"""Finding jobs and models by name, and resuming, cancelling and deleting jobs."""
