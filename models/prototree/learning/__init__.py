"""How a ProtoTree is learned, beside gradient descent: its start, its pruning and its projection."""
