"""A stratified sample of a table that is too large for memory."""
