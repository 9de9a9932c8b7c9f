"""The text of cells to numbers, dates and categories."""
