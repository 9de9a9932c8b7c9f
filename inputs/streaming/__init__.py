"""Reading a large table a part at a time."""
