"""Training on a transformed target, and the way back to the user's units."""
