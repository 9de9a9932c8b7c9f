"""Settings checked against the data: the spaces to search, the limits and the budget."""
