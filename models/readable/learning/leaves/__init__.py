"""What a leaf answers: a constant, or a formula of a few terms that are chosen one at a time."""
