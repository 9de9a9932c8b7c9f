"""Arrays of images or features that are too large for one process to hold."""
