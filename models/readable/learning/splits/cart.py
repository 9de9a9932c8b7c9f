"""CART's search for one condition: put each feature's bins in order, and take the best leading run of them."""

import numpy as np

from treetune.models.readable.learning.binning import N_BINS, BinCondition, BinnedData, Floats, Index

_PRIOR_ROWS = 5  # they draw a rare category's mean towards zero, so that it lands in the middle of the order


def cart_condition(data: BinnedData, flat_bins: Index, counts: Floats, target: Floats) -> BinCondition:
    """Find the condition that removes the most of the variance of a target.

    Args:
        data: The features.
        flat_bins: The rows, from `data.flat_bins`.
        counts: Their histogram.
        target: [rows], with a mean of zero.
    """
    sums = data.histogram(flat_bins, target)
    order = bin_order(data, sums / (counts + _PRIOR_ROWS))
    yes_sums = np.take_along_axis(sums, order, 1).cumsum(1)
    n_yes = np.take_along_axis(counts, order, 1).cumsum(1)
    n_rows = len(target)
    return best_leading_bins(order, yes_sums**2 / (n_yes * (n_rows - n_yes) + n_rows))


def bin_order(data: BinnedData, effects: Floats) -> Index:
    """Order a category's bins by their effects, and leave a number's as they are. Both are [features, bins]."""
    return np.where(data.is_category[:, None], np.argsort(effects, 1, kind="stable"), np.arange(N_BINS))


def best_leading_bins(order: Index, gains: Floats) -> BinCondition:
    """Return the condition with the greatest gain. `gains[f, n]` is that of the bins `order[f, : n + 1]`."""
    feature, last = divmod(int(gains.argmax()), N_BINS)
    holds = np.full(N_BINS, False)
    holds[order[feature, : last + 1]] = True
    return BinCondition(feature, holds)
