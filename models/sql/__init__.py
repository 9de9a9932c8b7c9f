"""A model as one SQL query, which reads a table's cells as `predict` does and gives its columns.

The query is a chain of `steps`. The first ones, from `columns`, read the cells. A family's `writer` adds those of the
model, with the conditions that `features` words for it, and `answers` adds the last. `query` puts them together.
"""
