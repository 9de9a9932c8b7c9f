"""From finished trials to picks, fronts and baselines."""
