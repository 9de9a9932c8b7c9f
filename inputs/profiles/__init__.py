"""What a model remembers of its training columns, and how new data compares with that."""
