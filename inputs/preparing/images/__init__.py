"""From labelled images to a dataset."""
