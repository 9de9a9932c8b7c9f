"""Which way to read a column, from how its training cells look."""
