"""Several modules of one shape, trained as one batched model."""
