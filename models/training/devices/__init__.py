"""What a processor or a GPU can do."""
