"""What is shown of a trained DNDT: its bins, its cuts and its tree."""
