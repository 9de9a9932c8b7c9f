"""The smooth additive model that a card imitates.

`smoothing` fits one, to which `pairs` adds interactions. `panel` fits several on every fold, and averages the best.
"""
