"""A user's table or images to the dataset that a search runs on, with its splits and warnings."""
