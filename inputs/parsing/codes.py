"""Codes: the values that the user declared as gaps, each of which may say why a cell has no value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, comparable_value, describe_rows, distinct_values, fold_text, text_of
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import read_numbers


def codes_in(cells: pd.Series, missing: Sequence[str], conventions: Conventions) -> tuple[str, ...]:
    """List those of the declared gaps that stand in a column, as they were typed.

    A usual spelling of a gap, such as NA, is no code: other programs empty such a cell when they read it.
    """
    codes = [code for code in missing if fold_text(code) not in NO_VALUE]
    if not codes:
        return ()
    found = match_codes(cells, codes, conventions)
    return tuple(codes[int(place)] for place in np.unique(found[~np.isnan(found)]))


def match_codes(
    cells: pd.Series, codes: Sequence[str], conventions: Conventions, saved_mark: str | None = None
) -> NDArray[np.float64]:
    """Return each cell's index in `codes`, or NaN if it is none of them.

    Numbers match by value, so -200 also stands for -200.0 and -200,0. Whether 999 stands for 999,000 goes by the
    column's decimal mark, which `conventions` and a model's `saved_mark` settle.
    """
    rows, values = distinct_values(cells)
    texts = list(map(text_of, values))

    def match(mark: str) -> NDArray[np.float64]:
        places = {comparable_value(code, mark): place for place, code in reversed(list(enumerate(codes)))}
        return np.array([places.get(comparable_value(text, mark), np.nan) for text in texts], dtype=np.float64)

    by_point = match(".")
    if pd.api.types.is_numeric_dtype(cells.dtype) or np.array_equal(by_point, match(","), equal_nan=True):
        return by_point[rows]
    return match(conventions.decimal(cells, read_numbers(cells), saved_mark) or ".")[rows]


def without_codes(
    cells: pd.Series, missing: Sequence[str], conventions: Conventions, saved_mark: str | None = None
) -> pd.Series:
    """Empty the cells that are among `missing`, as `match_codes` finds them."""
    if not missing:
        return cells
    is_gap = ~np.isnan(match_codes(cells, missing, conventions, saved_mark))
    return cells.mask(is_gap) if is_gap.any() else cells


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
