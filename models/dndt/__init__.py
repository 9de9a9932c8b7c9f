"""Deep Neural Decision Trees (Yang et al., 2018)."""
