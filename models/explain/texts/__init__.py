"""What the words of a text do to an answer."""
