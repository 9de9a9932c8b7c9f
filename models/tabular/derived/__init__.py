"""Columns that a model derives from a table's words and categories."""
