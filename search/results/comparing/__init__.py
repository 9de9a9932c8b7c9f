"""Plain models to compare the picks with."""
