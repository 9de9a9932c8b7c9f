"""The extension point: the classes that a family fills in."""
