"""Greedy ensemble selection (Caruana et al., 2004)."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from treetune.models.metrics import Array

_ROUNDS = 25


def select_ensemble(
    predictions: Sequence[Array], error: Callable[[Array], float], allowed: Callable[[frozenset[int]], bool]
) -> dict[int, float]:
    """Choose models, and their shares, for a weighted mean of their predictions.

    Each round adds the model, perhaps again, that lowers the mean prediction's error most; the best round wins.

    Args:
        predictions: Each model's, for the same rows.
        error: Of a mean prediction.
        allowed: Says whether the models with these indices may form an ensemble.

    Returns:
        The share of each chosen model, by its index. Empty if no model is `allowed` even alone.
    """
    chosen: list[int] = []
    errors: list[float] = []
    total = np.zeros_like(predictions[0], dtype=np.float64)
    mean = np.empty_like(total)  # one buffer, since a new one for each of hundreds of means takes longer than its error
    for size in range(1, _ROUNDS + 1):
        members = frozenset(chosen)
        options = [
            (error(np.divide(np.add(total, predicted, out=mean), size, out=mean)), index)
            for index, predicted in enumerate(predictions)
            if allowed(members | {index})
        ]
        if not options:
            return {}
        least, index = min(options)
        chosen.append(index)
        errors.append(round(least, 12))
        total += predictions[index]
    kept = chosen[: errors.index(min(errors)) + 1]
    return {index: times / len(kept) for index, times in Counter(kept).items()}
