"""How cross-validation chooses a tree's form, its size and its number of rounds."""
