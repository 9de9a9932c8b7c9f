"""A hard ANT without transformers, whose printed rules are the model."""
