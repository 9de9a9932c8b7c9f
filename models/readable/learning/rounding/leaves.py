"""Gives a leaf short percentages, or formulas with short numbers in the user's units."""

import numpy as np

from treetune.models.readable.learning.binning import Floats
from treetune.models.readable.learning.hard_tree import Leaf
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.rounding.questions import as_summand
from treetune.models.readable.learning.sample import TargetScale
from treetune.models.readable.rules import Formula, LeafRule
from treetune.models.tabular.decimals import to_precision

_LOSS_A_LEAF = 0.004  # the share of a leaf's entropy that rounding its percentages may add
_MIN_ENTROPY = 0.05
_MAX_PERCENT_PLACES = 7
_RARE_SHARE = 0.005


class LeafRounder:
    """Turns leaves into rules.

    Args:
        objective: Holds the terms of linear leaves.
        scale: Brings targets back to the user's units.
        tolerance: How far rounding one number may move a score or a standardised target.
    """

    def __init__(self, objective: Objective, scale: TargetScale, tolerance: float) -> None:
        self._data = objective.leaves.data
        self._fitter = objective.leaves
        self._scale = scale
        self._tolerance = tolerance

    def rule(self, leaf: Leaf, routed: RoutedNode) -> LeafRule:
        """Return the leaf's rule. A constant is taken afresh from the rows that reach it."""
        fitter = self._fitter
        if leaf.weights is None:
            if fitter.classifies:
                return round_to_percents(routed.mean)
            leaf = Leaf(routed.mean)
        x = fitter.x.take(routed.rows, axis=0)
        centres = x.mean(0)
        spreads = x.std(0)
        formulas = [self._formula(leaf, output, centres, spreads) for output in range(fitter.n_outputs)]
        if fitter.classifies:  # a class without a formula has the score 0, but a leaf must print something
            formulas = [formula for formula in formulas if formula.bias or formula.summands] or [Formula(1, 0.0)]
        return LeafRule(tuple(formulas))

    def _formula(self, leaf: Leaf, output: int, centres: Floats, spreads: Floats) -> Formula:
        """Round one output's formula. `centres` and `spreads` are those of the standardised terms in this leaf."""
        fitter = self._fitter
        y_mean = self._scale.mean[output]
        y_spread = self._scale.spread[output]
        error = self._tolerance * y_spread
        weights = np.zeros(len(centres)) if leaf.weights is None else leaf.weights[:, output]
        effects = np.abs(weights) * spreads

        # The bias starts as the leaf's mean answer and makes up for each rounded weight, so that this mean stays.
        bias = y_mean + y_spread * (leaf.bias[output] + weights @ centres)
        summands = []
        for term in np.argsort(-effects, kind="stable")[: int((effects > 1e-9).sum())]:
            x_spread = fitter.x_spread[term]
            weight = to_precision(weights[term] * y_spread / x_spread, error / (spreads[term] * x_spread))
            if weight:
                summands.append(as_summand(weight, fitter.terms[term], self._data))
                bias -= weight * (centres[term] * x_spread + fitter.x_mean[term])

        limits = None
        if summands and leaf.limits is not None:
            low, high = (to_precision(y_mean + y_spread * limit[output], error) for limit in leaf.limits)
            limits = (low, high)
        return Formula(output, to_precision(bias, error), tuple(summands), limits)


def round_to_percents(shares: Floats) -> LeafRule:
    """Give the classes' shares as percentages that sum to 100, of which none is 0. Rare classes are given as one."""
    ranked = np.argsort(-shares, kind="stable")
    n_listed = max(1, int((shares >= _RARE_SHARE).sum()))
    if len(shares) - n_listed < 2:
        n_listed = len(shares)
    parts = shares[ranked[:n_listed]]
    if n_listed < len(shares):
        parts = np.append(parts, shares[ranked[n_listed:]].sum())
    percents = _shortest_percents(np.maximum(parts, 1e-9))
    listed = tuple(zip(ranked[:n_listed].tolist(), percents[:n_listed], strict=True))
    return LeafRule(percents=listed, rest_percent=sum(percents[n_listed:]))


def _shortest_percents(shares: Floats) -> list[float]:
    """Round at the fewest decimal places that add little to the log loss."""
    entropy = max(float(-shares @ np.log(shares)), _MIN_ENTROPY)
    for places in range(_MAX_PERCENT_PLACES + 1):
        n_units = 10 ** (places + 2)
        units = np.maximum(1, np.round(shares * n_units))
        units[shares.argmax()] += n_units - units.sum()
        rounded = units / units.sum()
        if units.min() > 0 and shares @ np.log(shares / rounded) <= _LOSS_A_LEAF * entropy:
            break
    return [round(float(count) / 10**places, places) for count in units]
