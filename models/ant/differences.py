"""The columns that best tell a router's two sides apart. They describe its choices, and need not cause them."""

from typing import Any

import numpy as np

from treetune.inputs.problem import Feature, Problem
from treetune.models.metrics import Array

_COMPARED_COLUMNS = 32
_TELLING_COLUMNS = 2
_LEAST_ROWS_A_SIDE = 10
_LEAST_CORRELATION = 0.3

Difference = dict[str, Any]
"""As JSON: a "column", and on its two "sides" either the median or the share of rows that have its "level"."""


def telling_differences(x: Array, goes_left: Array, problem: Problem) -> list[Difference]:
    """Find the few columns that correlate most with a router's turn, the strongest first.

    Args:
        x: The rows that reach the router, as the dataset holds them, [N, columns].
        goes_left: Their turns, [N].
        problem: Says which columns are categorical, and which are worth comparing.
    """
    ranked = sorted(enumerate(problem.features), key=lambda pair: -pair[1].relevance)
    found = []
    for number, feature in ranked[:_COMPARED_COLUMNS]:
        compared = _compare_sides(x[:, number], goes_left, feature)
        if compared is not None:
            strength, difference = compared
            found.append((strength, {"column": number, **difference}))
    found.sort(key=lambda pair: -pair[0])
    return [difference for strength, difference in found[:_TELLING_COLUMNS] if strength >= _LEAST_CORRELATION]


def _compare_sides(cells: Array, goes_left: Array, feature: Feature) -> tuple[float, Difference] | None:
    """Return one column's absolute correlation with the turn, and how its sides differ; or None if they do not."""
    known = cells >= 0 if feature.n_categories else ~np.isnan(cells)
    values = cells[known].astype(np.float64)
    left = goes_left[known]
    if min(left.sum(), (~left).sum()) < _LEAST_ROWS_A_SIDE:
        return None
    difference: Difference = {}
    if feature.n_categories:
        difference["level"] = _most_uneven_level(values.astype(int), left, feature.n_categories)
        values = (values == difference["level"]).astype(np.float64)
    middle = np.mean if feature.n_categories else np.median
    on_left = float(middle(values[left]))
    on_right = float(middle(values[~left]))
    if on_left == on_right:
        return None
    difference["sides"] = [on_left, on_right]
    return abs(np.corrcoef(values, left)[0, 1]), difference


def _most_uneven_level(codes: Array, left: Array, n_categories: int) -> int:
    """Find the category whose share of the rows differs most between the sides."""
    left_shares = np.bincount(codes[left], minlength=n_categories) / left.sum()
    right_shares = np.bincount(codes[~left], minlength=n_categories) / (~left).sum()
    return int(np.abs(left_shares - right_shares).argmax())
