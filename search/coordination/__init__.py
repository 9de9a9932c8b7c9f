"""One job from its checked input to its picks, wherever its trials run."""
