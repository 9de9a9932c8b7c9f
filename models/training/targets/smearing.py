"""The answer that a metric rewards at each score of a model, judged by the errors that it made on held-out rows.

This is Duan's smearing estimate, made local: the errors of rows with like scores count most, since their spread varies.
"""

import numpy as np

from treetune.models.metrics import Aim, Array

_WIDTH_AT_1000_ROWS = 0.17  # of the window, as a share of the rows. A narrower one fits them, and flatters their error.
_NARROWING = 0.33


def weights_by_rank(wanted: Array, scores: Array) -> Array:
    """Weigh held-out rows by how near their `scores` rank to each of the `wanted` ones. -> [wanted, rows]"""
    distinct, counts = np.unique(scores, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(scores)
    gaps = np.interp(wanted, distinct, ranks)[:, None] - np.interp(scores, distinct, ranks)
    width = _WIDTH_AT_1000_ROWS * (1000 / len(scores)) ** _NARROWING
    weights = np.exp(-0.5 * np.square(gaps / width))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def best_answers(outcomes: Array, weights: Array, aim: Aim, least_size: float) -> Array:
    """Return the answer with the least expected error for each row of `outcomes`.

    Args:
        outcomes: The values that the target might have, rising along each row.
        weights: How likely each is. Each row sums to 1.
        aim: What the metric rewards.
        least_size: No real target is nearer to zero. An outcome that is would outweigh all others in a relative error.
    """
    if aim == "mean":
        return np.asarray((weights * outcomes).sum(axis=1))
    if aim == "log_mean":
        return np.asarray(np.expm1((weights * np.log1p(outcomes)).sum(axis=1)))
    if aim == "relative_median":
        weights = weights * (least_size / np.maximum(np.abs(outcomes), least_size))
    running = weights.cumsum(axis=1)
    middle = (running < running[:, -1:] / 2).sum(axis=1)
    return np.asarray(outcomes[np.arange(len(outcomes)), middle])


def matching_mean(answers: Array, answered_mean: float, true_mean: float, lowest: float) -> Array:
    """Stretch `answers` away from `lowest`, so that rows whose answers had `answered_mean` get `true_mean`."""
    if min(answered_mean, true_mean) <= lowest:
        return answers
    return lowest + (answers - lowest) * ((true_mean - lowest) / (answered_mean - lowest))


def rising(values: Array) -> Array:
    """Level out every dip, halfway between raising what follows it and lowering what precedes it."""
    return np.asarray(np.maximum.accumulate(values) / 2 + np.minimum.accumulate(values[::-1])[::-1] / 2)
