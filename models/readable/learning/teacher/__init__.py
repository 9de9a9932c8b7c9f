"""More rows for a small table: made up between near neighbours, and labelled by a neural network.

A hard tree's lower splits see few rows and fit their noise. Fitted to a smoother model's answers on many rows, the
same tree does better on new ones (Breiman and Shang, "Born again trees", 1996).
"""
