"""How an ANT is learned, beside gradient descent: its growth, and the pruning of its leaves."""
