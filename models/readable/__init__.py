"""The readable tree: a hard ANT without transformers, whose printed rules are the model."""
