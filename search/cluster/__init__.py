"""Running jobs on a cluster of Ray, Redis and MLflow, and starting one."""
