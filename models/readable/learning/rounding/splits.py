"""Gives an oblique split the shortest weights and threshold that divide its rows about as well."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import BinnedData, Floats, Index
from treetune.models.readable.learning.hard_tree import DecisionNode
from treetune.models.readable.learning.objective import Objective
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, ObliqueSplit
from treetune.models.readable.rules import TIE
from treetune.models.tabular.decimals import shortest_within, to_significant

_MAX_WEIGHT_DIGITS = 3
_MAX_THRESHOLD_DIGITS = 6
_ROWS_CHECKED_FOR_TIES = 10_000


class _ShortSplit(NamedTuple):
    """One way to round a split."""

    split: ObliqueSplit
    regret: float
    has_inexact_ties: bool


def with_short_numbers(
    node: DecisionNode, split: ObliqueSplit, rows: Index, objective: Objective, tolerance: float
) -> DecisionNode:
    """Round a node's split, so that its weightiest term is first and positive and its least weight of a number is 1.

    Args:
        node: Its sides are swapped if the weights change their sign.
        split: The node's own.
        rows: The training rows that reach it.
        objective: Scores each row on each side.
        tolerance: The loss that rounding may add. If no short split keeps to it, the best is taken.
    """
    data = objective.data
    holds = split.holds(data, rows)
    split = _weightiest_first(split, data, rows)
    unit = _least_weight_of_a_number(split)
    if split.weights[0] < 0:
        node = replace(node, yes=node.no, no=node.yes)
        holds = ~holds
        unit = -unit
    n_yes = int(holds.sum())
    if n_yes in (0, len(rows)):
        return replace(node, split=ConjunctiveSplit((), inverted=not n_yes))

    regret = objective.regret(node, rows)
    allowed_regret = regret @ holds + tolerance
    scaled = ObliqueSplit(split.terms, tuple(weight / unit for weight in split.weights))
    tried = []
    for short in _short_splits(scaled, n_yes, rows, regret, data):
        if not short.has_inexact_ties and short.regret <= allowed_regret:
            return replace(node, split=short.split)
        tried.append(short)
    best = min(tried, key=lambda short: (short.has_inexact_ties, short.regret))
    return replace(node, split=best.split)


def with_same_sides(node: DecisionNode, split: ObliqueSplit, rows: Index, data: BinnedData) -> DecisionNode:
    """Give a split on one number, whose weight is 1, the shortest threshold that moves no row. It scores nothing."""
    values = split.totals(data, rows)
    holds = values <= split.threshold
    if holds.all() or not holds.any():
        return node
    low = values[holds].max()
    high = values[~holds].min()
    margin = (high - low) / 4
    return replace(node, split=replace(split, threshold=shortest_within(float(low + margin), float(high - margin))))


def _weightiest_first(split: ObliqueSplit, data: BinnedData, rows: Index) -> ObliqueSplit:
    """Order the terms by how much each makes the sum vary."""
    spreads = data.values(split.terms, rows).std(1)
    order = np.argsort(-np.abs(split.weights) * spreads, kind="stable").tolist()
    terms = tuple(split.terms[index] for index in order)
    weights = tuple(split.weights[index] for index in order)
    return ObliqueSplit(terms, weights, split.threshold)


def _least_weight_of_a_number(split: ObliqueSplit) -> float:
    weighted_terms = zip(split.weights, split.terms, strict=True)
    return min((abs(weight) for weight, term in weighted_terms if weight and isinstance(term, int)), default=1)


def _short_splits(
    split: ObliqueSplit, n_yes: int, rows: Index, regret: Floats, data: BinnedData
) -> Iterator[_ShortSplit]:
    """Yield roundings of the weights, each with thresholds that about `n_yes` rows meet. The shortest come first."""
    values = data.values(split.terms, rows)
    table_values = _plausible_values(split, data)
    for digits in range(1, _MAX_WEIGHT_DIGITS + 1):
        weights = np.array([to_significant(weight, digits) for weight in split.weights])
        totals = weights @ values - TIE * (np.abs(weights) @ np.abs(values))
        table_totals = weights @ table_values
        tie_margins = 4 * TIE * (np.abs(weights) @ np.abs(table_values))
        for threshold in _short_thresholds(totals, n_yes):
            tied_values = table_values[:, np.abs(table_totals - threshold) <= tie_margins]
            yield _ShortSplit(
                ObliqueSplit(split.terms, tuple(weights.tolist()), threshold),
                regret=float(regret @ (totals <= threshold)),
                has_inexact_ties=_are_inexact(weights, tied_values),
            )


def _plausible_values(split: ObliqueSplit, data: BinnedData) -> Floats:
    """Return values that the terms may take in new rows, as [terms, rows]: the table's, also in other combinations."""
    stride = 1 + len(data.training) // _ROWS_CHECKED_FOR_TIES
    values = data.values(split.terms, data.training[::stride])
    if len(values) == 1:
        return values
    places = np.random.default_rng(0).integers(values.shape[1], size=(len(values), _ROWS_CHECKED_FOR_TIES))
    return np.hstack([values, np.take_along_axis(values, places, 1)])


def _are_inexact(weights: Floats, tied_values: Floats) -> bool:
    """Say whether sums that equal their threshold may exceed it in binary arithmetic. Whole numbers cannot."""
    if len(weights) == 1 or not tied_values.size:
        return False
    return bool((tied_values % 1).any() or (weights % 1).any())


def _short_thresholds(totals: Floats, n_yes: int) -> Iterator[float]:
    """Yield short numbers near the threshold that `n_yes` of the totals meet, the coarsest first."""
    last_yes = np.partition(totals, n_yes - 1)[n_yes - 1]
    above = totals[totals > last_yes + 1e-6 * totals.std()]
    first_no = above.min() if len(above) else last_yes
    middle = float(last_yes + first_no) / 2
    coarsest = -math.floor(math.log10(totals.std() or abs(middle) or 1.0))
    for places in range(coarsest, coarsest + _MAX_THRESHOLD_DIGITS):
        nearest = round(middle, places)
        nearby = {round(nearest + step * 10.0**-places, places) + 0.0 for step in (-1, 0, 1)}
        yield from sorted(nearby, key=lambda threshold: (abs(threshold - middle), threshold))
