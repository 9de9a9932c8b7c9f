"""A table's cells as text, the same in the terminal and on a page."""

from treetune.models.explanation import Cell, Check, Figure, Share, short_number


def cell_text(cell: Cell) -> str:
    """Write a cell as it is shown. An empty one gives an empty string."""
    if isinstance(cell, Share):
        return "<1%" if 0 < cell.value < 0.005 else f"{cell.value:.0%}"
    if isinstance(cell, float):
        return short_number(cell, 3)
    if isinstance(cell, int):
        return f"{cell:,}"
    return cell or ""


def is_numeric(cell: Cell) -> bool:
    """Say whether a cell is aligned as numbers are."""
    return isinstance(cell, Figure | Share | int | float)


def subject_text(check: Check) -> str:
    """Say what a check's figures are: a class's rate, or a target's mean."""
    return f'rate of "{check.output}"' if check.is_rate else f"mean {check.output}"


def observed_text(check: Check) -> str:
    """Write a check's observed rate or mean, or nothing if it has no rows."""
    return "" if check.observed is None else _digits(check, check.observed) + _unit(check)


def interval_text(check: Check) -> str:
    """Write a check's interval, or nothing if it has none."""
    if check.interval is None:
        return ""
    low, high = (_digits(check, end) for end in check.interval)
    return f"{low}\N{EN DASH}{high}%" if check.is_rate else f"{low} to {high}"


def predicted_text(check: Check) -> str:
    """Write a check's prediction, after a star if it lies outside the interval, or nothing if it has no rows."""
    if check.predicted is None:
        return ""
    return f"{'*' if check.is_off else ''}{_digits(check, check.predicted)}{_unit(check)}"


def _digits(check: Check, value: float) -> str:
    return f"{100 * value if check.is_rate else value:z,.{check.decimals}f}"


def _unit(check: Check) -> str:
    return "%" if check.is_rate else ""
