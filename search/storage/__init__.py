"""A job's durable state, in files or in Redis."""
