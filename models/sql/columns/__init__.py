"""The first steps of a query, which read each kind of column as `treetune.inputs` does."""
