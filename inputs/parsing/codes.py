"""Codes: the values that the user declared as gaps, each of which may say why a cell has no value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, comparable_value, describe_rows, distinct_values, fold_text, text_of


def codes_in(cells: pd.Series, missing: Sequence[str]) -> tuple[str, ...]:
    """List those of the declared gaps that stand in a column, as they were typed.

    A usual spelling of a gap, such as NA, is no code: other programs empty such a cell when they read it.
    """
    codes = [code for code in missing if fold_text(code) not in NO_VALUE]
    if not codes:
        return ()
    found = match_codes(cells, codes)
    return tuple(codes[int(place)] for place in np.unique(found[~np.isnan(found)]))


def match_codes(cells: pd.Series, codes: Sequence[str]) -> NDArray[np.float64]:
    """Return each cell's index in `codes`, or NaN if it is none of them. Numbers match by value."""
    places = {comparable_value(code): place for place, code in reversed(list(enumerate(codes)))}
    rows, values = distinct_values(cells)
    return np.array([places.get(comparable_value(text_of(value)), np.nan) for value in values], dtype=np.float64)[rows]


def notes_on_respelled_codes(
    cells: pd.Series, values: NDArray[np.float64], origin: float, missing: Sequence[str]
) -> list[str]:
    """Warn of cells that have a declared gap's value in a spelling that does not match it, such as (999) for -999.

    Args:
        cells: A column of numbers, with the declared gaps emptied.
        values: Its numbers, less `origin`.
        origin: That of the column.
        missing: The declared gaps.
    """
    notes = []
    for code in missing:
        number = comparable_value(code)
        if isinstance(number, str):
            continue
        alike = cells[values == number - origin]
        if len(alike):
            typed = text_of(alike.iloc[0])
            notes.append(
                f"Column {cells.name!r} has {typed!r} ({describe_rows(alike.index)}), which is read as a number and "
                f"not as the gap {code}. If it is a gap, also give --missing '{typed}'."
            )
    return notes
