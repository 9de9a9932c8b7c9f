"""Optimizers that treat a layer's weights as a matrix, and not as separate numbers."""
