"""Starting an embedded Ray's workers as forks of one process."""
