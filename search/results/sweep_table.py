"""A sweep's table and the lines around it, which the terminal and the report both show."""

import math
from collections.abc import Sequence

from treetune.models.explanation import Cell, Figure, Table
from treetune.search.job.sweep import SweepDesign, SweepEntry

_CUT_SHORT_MARK = "*"
_REASON_CHARACTERS = 300
_MOST_DECIMALS = 8


def sweep_table(entries: Sequence[SweepEntry], design: SweepDesign, error_name: str) -> Table:
    """Tabulate the values in their order. A column in which none has a figure is left out."""
    decimals = _decimals(entries)
    columns: dict[str, list[Cell]] = {
        design.parameter.partition(".")[2]: [_label(entry) for entry in entries],
        error_name: [_error(entry, decimals) for entry in entries],
        "Against best": [_difference(entry, decimals) for entry in entries],
        "Accuracy": [_percent(entry.val_accuracy, entry.accuracy_std_error) for entry in entries],
        "Oracle": [_percent(entry.val_oracle_accuracy, entry.oracle_std_error) for entry in entries],
        "Params": [entry.params for entry in entries],
        "ms a row": [None if entry.latency_ms is None else Figure(f"{entry.latency_ms:.2f}") for entry in entries],
    }
    shown = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    return Table("", tuple(shown), tuple(zip(*shown.values(), strict=True)))


def sweep_footnotes(entries: Sequence[SweepEntry], design: SweepDesign) -> list[str]:
    """Write what stands below the table: what its figures are, what its mark means, and why a value failed."""
    lines = [design.method] if design.method else []
    if any(entry.cut_short for entry in entries):
        lines.append(f"{_CUT_SHORT_MARK} The clock cut its training short.")
    for entry in entries:
        if entry.reason:
            lines.append(f"{design.parameter}={entry.value}: {entry.reason[:_REASON_CHARACTERS]}")
    return lines


def _label(entry: SweepEntry) -> str:
    return f"{entry.value} {_CUT_SHORT_MARK}" if entry.cut_short else str(entry.value)


def _decimals(entries: Sequence[SweepEntry]) -> int:
    """Choose so many that the least standard error of a value has two digits."""
    least = min((entry.std_error for entry in entries if entry.std_error), default=0.001)
    return min(max(1 - math.floor(math.log10(least)), 0), _MOST_DECIMALS)


def _error(entry: SweepEntry, decimals: int) -> Cell:
    if entry.val_error is None:
        return Figure("failed" if entry.failed else "")
    return Figure(f"{entry.val_error:,.{decimals}f} ± {entry.std_error:,.{decimals}f}")


def _difference(entry: SweepEntry, decimals: int) -> Cell:
    if entry.difference is None:
        return None
    if not entry.difference and not entry.difference_std_error:
        return Figure("best")
    return Figure(f"{entry.difference:+,.{decimals}f} ± {entry.difference_std_error:,.{decimals}f}")


def _percent(share: float | None, std_error: float | None) -> Cell:
    return None if share is None or std_error is None else Figure(f"{share:.1%} ± {100 * std_error:.1f}")
