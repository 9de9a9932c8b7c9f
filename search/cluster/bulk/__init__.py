"""Data that outgrows one machine, scored or sampled on all workers by Ray Data."""
