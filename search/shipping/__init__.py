"""Taking a model elsewhere: as a folder, or behind HTTP."""
