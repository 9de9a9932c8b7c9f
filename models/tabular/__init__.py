"""A table's columns as the inputs of a network."""
