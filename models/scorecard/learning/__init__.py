"""How a scorecard's terms, cuts and points are found. Start at `fitting`, which runs the steps.

Cuts that are chosen on the labels follow their noise. So a smooth additive model on fine bins is fitted first, and the
card is the coarse model that comes closest to that teacher's answers.

What the steps work on:

- `slots`: each column in fine bins, which all folds share.
- `sample`: each fit's rows in those bins.
- `terms`: a table of scores over one or two columns' bins, with the Gaussian prior that keeps it smooth.
- `likelihood`: the loss, and its derivatives by the scores.
- `newton`: the step that moves all tables together.

The steps:

- `teacher` fits the smooth model.
- `student` merges its bins and drops its terms, at a rising price for each leaf.
- `rounding` turns the terms into a card with short numbers.
"""
