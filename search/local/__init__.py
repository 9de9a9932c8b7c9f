"""Starting and following a job on this machine."""
