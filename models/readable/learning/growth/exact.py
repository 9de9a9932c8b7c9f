"""CART's own split (Breiman et al., 1984): any threshold or one category, by Gini's index or the squared error.

It is the split that scikit-learn finds on one-hot categories, which a worker would take a second or two to import.
"""

from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import N_BINS, OTHER_BIN, BinCondition, Floats, Index
from treetune.models.readable.learning.objective import Objective
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, ObliqueSplit, Split


class ExactSplit(NamedTuple):
    """A split, and half the squared error that it saves. For one-hot classes, that error is Gini's impurity."""

    split: Split
    gain: float


def exact_split(rows: Index, objective: Objective) -> ExactSplit | None:
    """Return the split of `rows` that saves most, or None if none saves anything and leaves both sides enough rows."""
    found = [*_best_threshold(rows, objective), *_best_category(rows, objective)]
    return max((each for each in found if each.gain > 1e-9), key=lambda each: each.gain, default=None)


def _best_threshold(rows: Index, objective: Objective) -> list[ExactSplit]:
    if not objective.data.n_numbers:
        return []
    values = np.ascontiguousarray(objective.data.numbers.take(rows, axis=0).T)
    order = values.argsort(1)
    values.sort(1)
    n_yes = np.arange(1, len(rows) + 1)
    labels = objective.leaves.renumbered_labels(rows)
    if labels is not None:
        excess = _squared_excess_of_classes(labels, order)
    else:
        y = objective.leaves.y.take(rows, axis=0)
        excess = np.zeros(order.shape)
        for target in (y - y.mean(0)).T:
            excess += np.square(target.take(order).cumsum(1))
    gains = (excess * _gain_factors(n_yes, len(rows), objective))[:, :-1]
    gains *= values[:, 1:] > values[:, :-1]
    feature, last = divmod(int(gains.argmax()), len(rows) - 1)
    threshold = float(values[feature, last : last + 2].mean())
    return [ExactSplit(ObliqueSplit((feature,), (1.0,), threshold), gains[feature, last])]


def _squared_excess_of_classes(labels: Index, order: Index) -> Floats:
    """Sum over the classes the squared gap between a leading run's count and its due, as [features, last row].

    Each row changes one class's count, so the time does not grow with the number of classes.
    """
    counts = np.bincount(labels)
    shares = counts / len(labels)
    ordered = labels.astype(np.min_scalar_type(len(counts))).take(order)
    n_earlier = np.empty(order.shape)  # of the same class
    places_in_class = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    np.put_along_axis(n_earlier, ordered.argsort(1, kind="stable"), places_in_class[None], 1)
    n_yes = np.arange(1, len(labels) + 1)
    squared_counts = (2 * n_earlier + 1).cumsum(1)
    return np.asarray(squared_counts - 2 * n_yes * shares.take(ordered).cumsum(1) + n_yes**2 * (shares @ shares))


def _best_category(rows: Index, objective: Objective) -> list[ExactSplit]:
    """Try each category against the rest, and each column's gaps."""
    data = objective.data
    if len(data.features) == data.n_numbers:
        return []
    sums = objective.target_histograms(rows)[data.n_numbers :]
    excess = sums - sums[..., :1] * sums[0].sum(0) / len(rows)
    gains = np.square(excess).sum(2) * _gain_factors(sums[..., 0], len(rows), objective)
    gains[:, OTHER_BIN] = 0
    feature, chosen = divmod(int(gains.argmax()), N_BINS)
    condition = BinCondition(data.n_numbers + feature, np.arange(N_BINS) == chosen)
    return [ExactSplit(ConjunctiveSplit((condition,)), gains[feature, chosen])]


def _gain_factors(n_yes: Floats | Index, n_rows: int, objective: Objective) -> Floats:
    """Return what turns the squared sum of a yes side's centred targets into a gain: 0 if a side is too small."""
    n_no = n_rows - n_yes
    is_allowed = np.minimum(n_yes, n_no) >= objective.config.min_leaf_rows
    return np.asarray(is_allowed * n_rows / (2 * np.maximum(n_yes * n_no, 1)))
