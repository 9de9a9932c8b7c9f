"""Finding out what a machine can do, before a job depends on it."""
