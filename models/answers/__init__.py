"""What turns a model's outputs into something to act on: a label, an interval and reasons. Imports no torch."""
