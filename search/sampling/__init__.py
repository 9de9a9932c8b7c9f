"""Which config to try next, and which trials to stop early."""
