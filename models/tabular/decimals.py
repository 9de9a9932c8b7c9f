"""Numbers with few digits."""

import math

import numpy as np

_FLOAT_DIGITS = 16


def shortest_within(low: float, high: float) -> float:
    """Return, of the numbers from `low` to `high` with the fewest digits, the one nearest the middle."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    for digits in range(1, _FLOAT_DIGITS + 1):
        rounded = to_significant(middle, digits)
        if low <= rounded <= high:
            return rounded
    return middle


def to_significant(value: float, digits: int) -> float:
    """Round to this many significant digits."""
    return float(f"{value:.{digits}g}")


def to_precision(value: float, error: float) -> float:
    """Round at the coarsest decimal place that cannot move `value` by more than `error`."""
    places = -math.floor(math.log10(2 * error))
    return round(float(value), places) + 0.0  # adding zero turns -0.0 into 0.0


def as_written(value: np.float32) -> float:
    """Return the decimal that a float32 stands for: 0.3, and not 0.30000001."""
    return float(str(value))
