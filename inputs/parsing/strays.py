"""Placeholders and stray words among numbers or dates."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows, distinct_values, text_of
from treetune.inputs.errors import InputError, listing
from treetune.inputs.parsing.numbers import Numbers

_SHOWN_CHARACTERS = 60
_SHOWN_STRAYS = 3


def usual_unit(numbers: Numbers) -> str:
    """Return the unit that most numbers have. A currency or a percent sign need only be the commonest unit."""
    if numbers.unit_of is None:
        return ""
    counts = pd.Series(numbers.unit_of[np.isfinite(numbers.by_point)]).value_counts()
    signs = [unit for unit in counts.index if unit and not unit[0].isalpha()]
    return str(next(iter(counts.index), "") or next(iter(signs), ""))


def find_strays(numbers: Numbers, unit: str) -> NDArray[np.bool_]:
    """Mark the cells that are neither a gap, nor a bare number, nor one in `unit`."""
    if numbers.unit_of is None:
        return numbers.unreadable
    return np.asarray(numbers.unreadable | ((numbers.unit_of != "") & (numbers.unit_of != unit)))


def without_strays(cells: pd.Series, is_stray: NDArray[np.bool_], what: str, notes: list[str]) -> pd.Series:
    """Empty the strays among `what`, which is numbers or dates, and note them."""
    if not is_stray.any():
        return cells
    notes.append(f"Column {cells.name!r} has cells that are no {what}, and are read as gaps: {shown(cells[is_stray])}.")
    return cells.mask(is_stray)


def strays_error(strays: pd.Series, what: str, remedy: str) -> InputError:
    """Word the error for the cells of a column that should be `what`: numbers or dates."""
    return InputError(f"Column {strays.name!r} should hold {what}, but has {shown(strays)}. {remedy}")


def shown(strays: pd.Series) -> str:
    """Quote the first few different cells, and say where they all stand."""
    _, values = distinct_values(strays)
    quoted = [repr(text_of(value)[:_SHOWN_CHARACTERS]) for value in values[:-1]]
    return f"{listing(quoted, _SHOWN_STRAYS)} ({describe_rows(strays.index)})"
