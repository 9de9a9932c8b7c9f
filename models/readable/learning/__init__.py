"""How the readable tree's splits and leaves are found.

Start at `selection`, which chooses the form and the size, and at `fitting`, which runs the steps on one set of rows.

What the steps work on:

- `sample`: the rows that a fit uses, with standardised targets.
- `binning`: those rows in bins, and the conditions that can be put on the bins.
- `splits` and `leaves`: the two kinds of each, and how one split or one leaf is fitted.
- `hard_tree`: the immutable tree. Each step takes one and returns another.
- `objective`: what the steps lower, which is the training loss plus a price for each term.

The steps:

- `growth` splits leaves, and `pruning` removes them.
- `teacher` makes up and labels more rows for a small table.
- `alternation` fits each split again for the subtrees below it.
- `relaxation` moves all weights together by gradient descent.
- `rounding` turns the tree into rules with short numbers, and keeps them monotone.
"""
