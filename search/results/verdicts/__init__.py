"""Whether a search's result is sound: against guessing, against the baselines, and for each family."""
