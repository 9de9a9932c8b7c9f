"""The ANT that is only its root's solver: a linear or additive model, fitted by full-batch steps."""
