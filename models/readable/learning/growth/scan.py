"""Scans histograms for the single conditions that are most worth trying at a leaf."""

import math
from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import N_BINS, OTHER_BIN, BinCondition, BinnedData, Floats, Index
from treetune.models.readable.learning.hard_tree import Leaf
from treetune.models.readable.learning.objective import Objective
from treetune.models.readable.learning.splits.cart import bin_order
from treetune.models.readable.learning.splits.kinds import CATEGORY_SURCHARGE

_ROWS_FOR_CONSTANTS = 12_000
_ROWS_FOR_FORMULAS = 4_000
_PRIOR_ROWS = 5  # they draw a rare category towards the middle of the order
_MAX_TERMS = 10
_MAX_DIRECTIONS = 3
_SHORTLISTED_FEATURES = 5
_TRIED_SHARES = np.array([0.05, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.95])
_RIDGE = 1.0


class Lead(NamedTuple):
    """A condition, and about how much loss a split on it would save."""

    condition: BinCondition
    gain: float


def lead_for_constants(rows: Index, objective: Objective) -> Lead | None:
    """Find the condition that lowers the entropy or the squared error of `rows` most, if any may split them."""
    sample = rows[:: math.ceil(len(rows) / _ROWS_FOR_CONSTANTS)]
    sums = objective.target_histograms(sample)
    cuts = _Cuts(rows, np.concatenate([sums[..., :1], sums], 2), objective)
    if objective.leaves.classifies:
        entropy = _entropy(cuts.yes_sums) + _entropy(cuts.total - cuts.yes_sums)
        gains = _entropy(cuts.total) - entropy
    else:
        gains = cuts.separation() / len(sample)
    if objective.data.directions.any():
        # The yes side is the lower one, and the last output is a target or the second of two classes.
        rise = cuts.yes_share * cuts.total[-1] - cuts.yes_sums[..., -1]
        gains[objective.data.directions[:, None] * rise < 0] = -np.inf
    gains -= cuts.fees
    feature, last = divmod(int(gains.argmax()), N_BINS)
    if gains[feature, last] == -np.inf:
        return None
    return Lead(cuts.condition(feature, last), gains[feature, last] * len(rows) / len(sample))


def leads_for_formulas(leaf: Leaf, rows: Index, objective: Objective) -> list[Lead]:
    """Find conditions on whose two sides the leaf's formula wants other weights: one a feature, the best first.

    A score test of the gradients shortlists features (Zeileis, Hothorn and Hornik, 2008). Several cuts of each are then
    judged by a Newton step on both sides.
    """
    sample = rows[:: math.ceil(len(rows) / _ROWS_FOR_FORMULAS)]
    residuals, row_weights = _residuals_and_weights(leaf, sample, objective)
    design = _design(leaf, sample, residuals, objective)
    n_terms = design.shape[1]
    weighted = design * row_weights[:, None]
    hessian = weighted.T @ design + _RIDGE * np.eye(n_terms)
    whitened = design @ np.linalg.inv(np.linalg.cholesky(hessian)).T
    values = np.column_stack([np.ones(len(sample)), row_weights, _outer(whitened, residuals)])
    cuts = _Cuts(rows, objective.data.histograms(sample, values), objective)
    scores = cuts.separation() - cuts.fees
    places = _shortlist(scores, cuts, objective.data)
    if not places:
        return []

    conditions = [cuts.condition(*place) for place in places]
    holds = np.array([objective.data.holds(condition, sample) for condition in conditions], np.float64)
    yes_hessians = (holds @ _outer(weighted, design)).reshape(-1, n_terms, n_terms)
    yes_gradients = (holds @ _outer(design, residuals)).reshape(len(holds), n_terms, -1)
    gradient = design.T @ residuals
    gains = _newton_gain(yes_hessians + _RIDGE * np.eye(n_terms), yes_gradients)
    gains += _newton_gain(hessian - yes_hessians, gradient - yes_gradients) - _newton_gain(hessian, gradient)
    gains -= [cuts.fees[place] for place in places]

    leads: dict[int, Lead] = {}
    for index in np.argsort(-gains, kind="stable"):
        lead = Lead(conditions[index], gains[index] * len(rows) / len(sample))
        leads.setdefault(lead.condition.feature, lead)
    return list(leads.values())


class _Cuts:
    """Every way to cut each feature's ordered bins in two. Arrays begin with [features, last bin of the yes side].

    Args:
        rows: Those of the leaf.
        sums: [features, bins, 2 + values]: over a sample of those rows, their count, weight and values.
        objective: Gives the bins, the price and the least size of a leaf.

    Attributes:
        yes_share: The yes side's share of the weights.
        yes_sums: Its sums of the values.
        total: [values], their sums on both sides.
        fees: The price of the categories that the cut would list. It is infinite if a side has too few rows.
    """

    def __init__(self, rows: Index, sums: Floats, objective: Objective) -> None:
        data = objective.data
        self._is_category = data.is_category
        n_sampled = sums[0, :, 0].sum()
        self._is_filled = sums[..., 0] > 0
        self._order = bin_order(data, _category_effects(sums, data))
        is_filled = np.take_along_axis(self._is_filled, self._order, 1)
        running = sums[np.arange(len(sums))[:, None], self._order].cumsum(1)
        self.yes_share = running[..., 1] / running[0, -1, 1]
        self.yes_sums = running[..., 2:]
        self.total = running[0, -1, 2:]

        n_levels = is_filled.cumsum(1)
        n_listed = np.minimum(n_levels, n_levels[:, -1:] - n_levels) * data.is_category[:, None]
        n_smaller_side = np.minimum(running[..., 0], n_sampled - running[..., 0])
        is_allowed = n_smaller_side * data.count_real(rows) >= objective.config.min_leaf_rows * n_sampled
        self.fees = np.where(is_allowed & is_filled, CATEGORY_SURCHARGE * objective.price * n_listed, np.inf)

    def separation(self) -> Floats:
        """Return half the score statistic for a difference between the sides, if the sums have unit variance."""
        excess = self.yes_sums - self.yes_share[..., None] * self.total
        balance = np.maximum(self.yes_share * (1 - self.yes_share), 1e-9)
        return np.asarray(np.einsum("fbv,fbv->fb", excess, excess) / (2 * balance))

    def condition(self, feature: int, last: int) -> BinCondition:
        """Return one cut as a condition. It lists no category that the rows lack, and as few others as it can."""
        holds = np.full(N_BINS, False)
        holds[self._order[feature, : last + 1]] = True
        is_filled = self._is_filled[feature]
        if self._is_category[feature]:
            holds[~is_filled] = holds[OTHER_BIN] if is_filled[OTHER_BIN] else holds[is_filled].mean() > 0.5
        else:  # cut in the middle of any empty bins that follow
            holds[: last + 1 + int(is_filled[last + 1 :].argmax()) // 2] = True
        return BinCondition(feature, holds)


def _category_effects(sums: Floats, data: BinnedData) -> Floats:
    """Place each category along the direction in which its column's mean values differ most, as [features, bins]."""
    effects = np.zeros(sums.shape[:2])
    if not data.is_category.any():
        return effects
    sums = sums[data.is_category]
    total = sums[0].sum(0)
    weights = sums[..., 1:2]
    excess = sums[..., 2:] - weights * total[2:] / total[1]
    means = excess / (weights + _PRIOR_ROWS * total[1] / total[0])
    direction = means[np.arange(len(sums)), (means * excess).sum(2).argmax(1), :, None]
    for _ in range(2):  # power iteration
        direction = excess.transpose(0, 2, 1) @ (means @ direction)
        direction /= np.abs(direction).max(1, keepdims=True) + 1e-300
    effects[data.is_category] = (means @ direction)[..., 0]
    return effects


def _entropy(counts: Floats) -> Floats:
    """Return the total log loss of rows that are given their classes' shares. The classes are the last axis."""
    counts = np.maximum(counts, 1e-12)
    ones = np.ones(counts.shape[-1])  # NumPy is slow to sum over a short axis
    n_rows = counts @ ones
    return np.asarray(n_rows * np.log(n_rows) - (counts * np.log(counts)) @ ones)


def _residuals_and_weights(leaf: Leaf, rows: Index, objective: Objective) -> tuple[Floats, Floats]:
    """Return the loss's negative gradient as [rows, a few directions], and its curvature as [rows]."""
    fitter = objective.leaves
    residuals = fitter.residuals(leaf, rows)
    row_weights = np.ones(len(rows))
    n_directions = min(fitter.n_outputs, _MAX_DIRECTIONS)
    if fitter.classifies:  # one curvature stands for all directions, which is exact for two classes
        probabilities = fitter.y.take(rows, axis=0) - residuals
        n_directions = min(fitter.n_outputs - 1, _MAX_DIRECTIONS)
        row_weights = np.maximum(1 - np.einsum("ro,ro->r", probabilities, probabilities), 2e-3) / n_directions
    return residuals @ np.linalg.eigh(residuals.T @ residuals).eigenvectors[:, -n_directions:], row_weights


def _design(leaf: Leaf, rows: Index, residuals: Floats, objective: Objective) -> Floats:
    """Return [rows, terms]: a constant, the leaf's own terms, and the numbers that go most with its residuals."""
    fitter = objective.leaves
    x = fitter.x.take(rows, axis=0)
    promise = np.abs(x.T @ (residuals - residuals.mean(0))).sum(1)
    promise[fitter.data.n_numbers :] = 0
    if leaf.weights is not None:
        sizes = np.abs(leaf.weights).sum(1)
        promise = np.where(sizes > 0, promise.max() + sizes, promise)
    x = x[:, np.argsort(-promise, kind="stable")[: min(_MAX_TERMS, np.count_nonzero(promise))]]
    return np.column_stack([np.ones(len(rows)), x - x.mean(0)])


def _shortlist(scores: Floats, cuts: _Cuts, data: BinnedData) -> list[tuple[int, int]]:
    """List the best features' best cuts and, for a number, others that are spread over its rows."""
    places = []
    for feature in np.argsort(-scores.max(1), kind="stable")[:_SHORTLISTED_FEATURES].tolist():
        lasts = {int(scores[feature].argmax())}
        if not data.is_category[feature]:
            lasts.update(cuts.yes_share[feature].searchsorted(_TRIED_SHARES).tolist())
        places += [(feature, last) for last in sorted(lasts) if scores[feature, last] > -np.inf]
    return places


def _outer(left: Floats, right: Floats) -> Floats:
    """[rows, a], [rows, b] -> [rows, a * b]"""
    return np.asarray(np.einsum("ra,rb->rab", left, right).reshape(len(left), -1))


def _newton_gain(hessians: Floats, gradients: Floats) -> Floats:
    return np.asarray((gradients * np.linalg.solve(hessians, gradients)).sum((-2, -1)) / 2)
