"""Tables that never fall, or never rise, along a column's values. A sum of such tables is so too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from treetune.models.scorecard.learning.slots import Floats, SlottedColumn
from treetune.models.scorecard.learning.terms import Binning


class Ordered(NamedTuple):
    """An axis of a table whose first `n_values` bins must rise, with a `direction` of 1, or fall, with -1."""

    axis: int
    n_values: int
    direction: int


def is_constrained(binnings: Sequence[Binning], columns: Sequence[SlottedColumn]) -> bool:
    """Say whether any of a term's columns is monotone."""
    return any(columns[binning.place].monotone for binning in binnings)


def made_monotone(
    grid: Floats, weights: Floats, binnings: Sequence[Binning], columns: Sequence[SlottedColumn]
) -> Floats:
    """Return a table near `grid` that keeps its columns' directions. The bins of gaps are free.

    Args:
        grid: A dimension for each binning, and one for the scores.
        weights: The same shape, all positive.
        binnings: The table's axes.
        columns: Give the directions.
    """
    ordered = [
        Ordered(axis, binning.n_values, columns[binning.place].monotone)
        for axis, binning in enumerate(binnings)
        if columns[binning.place].monotone
    ]
    return in_order(grid, weights, ordered)


def in_order(grid: Floats, weights: Floats, ordered: Sequence[Ordered]) -> Floats:
    """Do as `made_monotone`, given the axes that have a direction."""
    grid = grid.copy()
    for axis, n_values, direction in ordered:
        lines = grid.swapaxes(axis, -1)[..., :n_values]
        line_weights = weights.swapaxes(axis, -1)[..., :n_values]
        for index in np.ndindex(lines.shape[:-1]):
            lines[index] = isotonic_regression(lines[index], weights=line_weights[index], increasing=direction > 0).x
    # The second axis's regression may undo the first's. Running extremes mend that, and keep each other's order.
    for axis, n_values, direction in ordered if len(ordered) > 1 else []:
        lines = grid.swapaxes(axis, -1)[..., :n_values]
        if direction < 0:
            lines = lines[..., ::-1]
        highest_before = np.maximum.accumulate(lines, axis=-1)
        lowest_after = np.minimum.accumulate(lines[..., ::-1], axis=-1)[..., ::-1]
        lines[...] = (highest_before + lowest_after) / 2
    return grid
