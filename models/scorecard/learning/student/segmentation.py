"""The best way to merge a table's bins along one axis, by dynamic programming."""

import numpy as np

from treetune.models.scorecard.learning.slots import Floats, Index

_MOST_RUNS = 128  # of categories that are merged beforehand, since the time is quadratic in their number
_PRICE_RISE = 1.3


def best_groups(values: Floats, weights: Floats, is_ordered: bool, price: float, most_groups: int) -> Index:
    """Group bins so that half the weighted squares about each group's mean, plus `price` a group, is least.

    Args:
        values: [bins, anything]
        weights: The same shape, all positive.
        is_ordered: Whether only neighbours may merge. Otherwise the bins are first sorted by their values.
        price: Of one more group.
        most_groups: The price rises until there are no more.

    Returns:
        Each bin's group, numbered from 0 along the order.
    """
    if is_ordered:
        return _best_runs(values * weights, weights, price, most_groups)
    order = np.argsort(_main_direction(values, weights), kind="stable")
    n_runs = min(len(order), _MOST_RUNS)
    run_of_rank = np.arange(len(order)) * n_runs // len(order)
    starts = np.searchsorted(run_of_rank, np.arange(n_runs))
    sums = np.add.reduceat((values * weights)[order], starts)
    groups = _best_runs(sums, np.add.reduceat(weights[order], starts), price, most_groups)
    return _regrouped(groups[run_of_rank][np.argsort(order)], values, weights)


def _best_runs(sums: Floats, weights: Floats, price: float, most_groups: int) -> Index:
    gains = _gains_of_runs(sums, weights)
    while True:
        groups = _partition(gains - price)
        if groups[-1] < most_groups:
            return groups
        price *= _PRICE_RISE


def _gains_of_runs(sums: Floats, weights: Floats) -> Floats:
    """Return what one mean for the bins from j to i gains over 0, as [i, j]. Only j <= i has a meaning."""
    sums = (sums - weights * (sums.sum(0) / weights.sum(0))).T
    weights = weights.T
    sums_through = sums.cumsum(1)
    weights_through = weights.cumsum(1)
    run_sums = sums_through[:, :, None] - (sums_through - sums)[:, None, :]
    run_weights = weights_through[:, :, None] - (weights_through - weights)[:, None, :]
    np.square(run_sums, out=run_sums)
    run_sums /= np.maximum(run_weights, weights.min(), out=run_weights)
    return np.asarray(run_sums.sum(0) / 2)


def _partition(net_gains: Floats) -> Index:
    n_bins = len(net_gains)
    best = np.zeros(n_bins + 1)
    starts = []
    for last, row in enumerate(net_gains, start=1):
        totals = best[:last] + row[:last]
        start = totals.argmax()
        best[last] = totals[start]
        starts.append(start)
    is_first = np.zeros(n_bins, np.intp)
    start = starts[-1]
    while start:
        is_first[start] = 1
        start = starts[start - 1]
    return is_first.cumsum()


def _main_direction(values: Floats, weights: Floats) -> Floats:
    """Return each bin's place along the values' first principal component."""
    if values.shape[1] == 1:
        return values[:, 0]
    centred = (values - np.average(values, axis=0, weights=weights)) * np.sqrt(weights.mean(0))
    _, _, directions = np.linalg.svd(centred * np.sqrt(weights.sum(1, keepdims=True)), full_matrices=False)
    return np.asarray(centred @ directions[0])


def _regrouped(groups: Index, values: Floats, weights: Floats) -> Index:
    """Move each bin to the group with the nearest mean. One direction cannot sort several scores well."""
    members = groups == np.arange(groups.max() + 1)[:, None]
    means = (members @ (values * weights)) / (members @ weights)
    distances = weights @ np.square(means).T - 2 * (values * weights) @ means.T
    return np.unique(distances.argmin(1), return_inverse=True)[1]
