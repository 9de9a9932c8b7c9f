"""Numbers with few digits."""

import math


def shortest_within(low: float, high: float) -> float:
    """Of the numbers from `low` to `high` with the fewest digits, the one nearest the middle."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    return next((short for digits in range(1, 17) if low <= (short := significant(middle, digits)) <= high), middle)


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def to_precision(value: float, error: float) -> float:
    """Rounded at the coarsest decimal place that cannot move it by more than `error`."""
    return round(float(value), -math.floor(math.log10(2 * error))) + 0.0
