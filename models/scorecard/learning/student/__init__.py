"""The card that comes closest to its teacher.

`shrinking` merges bins at a price for each leaf, by `segmentation`, and keeps `monotone` columns so.
"""
