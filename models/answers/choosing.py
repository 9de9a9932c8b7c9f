"""Choosing a threshold, or class weights, on out-of-fold predictions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STEP = 0.02  # in log-odds, like the next
_REACH = 16.0
_N_BINS = 2 * round(_REACH / _STEP)
_DIGITS = 3
_EXPECTED_ROWS = 10
_EXPONENTS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)


class Outcomes(NamedTuple):
    """Counts of rows at each of some thresholds."""

    hits: NDArray[np.float64]
    misses: NDArray[np.float64]
    false_alarms: NDArray[np.float64]
    rejections: NDArray[np.float64]
    """The negative rows that are labelled so."""


def best_threshold(
    is_positive: NDArray[np.bool_], probabilities: NDArray[Any], merit: Callable[[Outcomes], NDArray[np.float64]]
) -> float:
    """Return the threshold of the highest merit, with few digits. Of several that tie, it is the middle one.

    Each row is first blurred along the log-odds, the more so the rarer a class is. The sharp optimum would lie right
    beside some row of the rare class, and follow that row's luck. For the same reason a few made-up rows of each class
    are added, which lie where the probabilities expect that class.

    Args:
        is_positive: Each row's truth.
        probabilities: Those of the positive class.
        merit: Scores the outcomes of all thresholds at once.
    """
    clipped = np.clip(probabilities, 1e-12, 1 - 1e-12)
    bins = np.clip((np.log(clipped / (1 - clipped)) + _REACH) / _STEP, 0, _N_BINS - 1).astype(np.intp)
    n_rare = max(min(is_positive.sum(), (~is_positive).sum()), 1)
    width = n_rare ** (-1 / 3) / _STEP
    trust = _EXPECTED_ROWS / (_EXPECTED_ROWS + n_rare)
    misses, rejections = (
        _rows_below(bins, (1 - trust) * rows + trust * rows.sum() * chances / chances.sum(), width)
        for rows, chances in ((is_positive, clipped), (~is_positive, 1 - clipped))
    )
    merits = merit(Outcomes(is_positive.sum() - misses, misses, (~is_positive).sum() - rejections, rejections))
    tied = np.flatnonzero(merits >= merits.max() - 1e-9)
    log_odds = (tied[len(tied) // 2] + 1) * _STEP - _REACH
    smaller = float(f"{1 / (1 + math.exp(abs(log_odds))):.{_DIGITS}g}")
    return smaller if log_odds <= 0 else round(1 - smaller, 12)


def _rows_below(bins: NDArray[np.intp], weights: NDArray[Any], width: float) -> NDArray[np.float64]:
    """Count the blurred rows below each bin's upper edge."""
    reach = math.ceil(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    blurred = np.convolve(np.bincount(bins, weights, minlength=_N_BINS), kernel / kernel.sum())
    return np.asarray(blurred.cumsum()[reach:-reach])


def best_class_weights(
    y: NDArray[Any], probabilities: NDArray[Any], score: Callable[[NDArray[Any], NDArray[Any]], float]
) -> tuple[float, ...]:
    """Weigh each class by the power of its rarity that gives the highest score, or return none if no power helps.

    That is one number to choose however many classes there are. A free weight for each would fit the rare ones' noise.
    """
    counts = np.bincount(y[y >= 0], minlength=probabilities.shape[1])
    rarity = counts.max() / np.where(counts > 0, counts, counts.max())
    options = [tuple(float(f"{weight:.{_DIGITS}g}") for weight in rarity**exponent) for exponent in _EXPONENTS]
    best = max(options, key=lambda weights: score(y, probabilities * np.array(weights)))
    return () if best == options[0] else best
