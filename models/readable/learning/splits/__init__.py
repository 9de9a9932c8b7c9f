"""The two kinds of split, and the searches for a leaf's first split and for a better one."""
