"""How much each column says about the target on its own."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_N_BINS = 16
_MAX_ROWS = 10_000
_MAX_CLASSES = 32


def target_matrix(y: NDArray[Any]) -> NDArray[np.float64]:
    """Make centred columns to explain: standardised targets, or indicators of the commonest classes."""
    if y.ndim == 1:
        columns = (y[:, None] == np.argsort(-np.bincount(y))[:_MAX_CLASSES]).astype(np.float64)
    else:
        columns = y / np.maximum(y.std(axis=0), 1e-30)
    return np.asarray(columns - columns.mean(axis=0), dtype=np.float64)


def group_sums(groups: NDArray[np.intp], targets: NDArray[np.float64], n_groups: int) -> NDArray[np.float64]:
    """Sum the rows of `targets` [N, outputs] by their group, to [n_groups, outputs]."""
    sums = [np.bincount(groups, weights=column, minlength=n_groups) for column in targets.T]
    return np.column_stack(sums).astype(np.float64)


def relevance(x: NDArray[np.float32], y: NDArray[Any], categorical: list[bool]) -> NDArray[np.float64]:
    """Score each column in [0, 1]: the adjusted R² of predicting the target from its category or quantile bin."""
    stride = math.ceil(len(x) / _MAX_ROWS)
    targets = target_matrix(y[::stride])
    total = max(float((targets**2).sum()), 1e-30)
    scores = np.zeros(x.shape[1])
    shares = np.linspace(0, 1, _N_BINS + 1)[1:-1]
    for place, values in enumerate(x[::stride].T):
        present = np.sort(values[~np.isnan(values)])
        edges = present[np.diff(present, prepend=np.nan) != 0]
        if not categorical[place] and len(edges) > _N_BINS:
            edges = present[(shares * (len(present) - 1)).astype(np.intp)]  # np.quantile would take ten times as long
        groups = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
        counts = np.bincount(groups)
        n_groups = np.count_nonzero(counts)
        explained = (group_sums(groups, targets, len(counts)) ** 2 / np.maximum(counts, 1)[:, None]).sum() / total
        if n_groups < len(groups):
            scores[place] = 1 - (1 - explained) * (len(groups) - 1) / (len(groups) - n_groups)
    return np.clip(scores, 0, 1)
