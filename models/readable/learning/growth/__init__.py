"""How a tree grows: `scan` and `exact` find a leaf's first split, and `best_first` chooses the leaf."""
