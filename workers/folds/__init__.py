"""The training and scoring of a trial's folds."""
