"""Telling the rows of data from empty rows, repeated headers, titles, units, totals and footnotes."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, describe_rows, fold_text, text_of
from treetune.inputs.files.grid import SEARCHED_ROWS, looks_like_number

_TOTALS = {"total", "totals", "grand total", "sum"}


def find_data_rows(
    cells: pd.DataFrame, filled: NDArray[np.bool_], widths: pd.Series | None, notes: list[str]
) -> NDArray[np.bool_]:
    """Mark the rows that are data.

    Args:
        cells: The header and every row below it.
        filled: Which of `cells` are not empty.
        widths: How many cells each line had, where they differ.
        notes: Gains a note that names the skipped rows.
    """
    n_filled = filled.sum(axis=1)
    n_names = int(n_filled[0])
    is_empty = _empty_rows(cells.index, n_filled, widths)
    is_header = _header_rows(cells, filled[0])
    is_remark = (n_filled == 1) & filled[:, 0] & (n_names > 2)
    last = int(np.flatnonzero(~(is_remark | is_empty))[-1])

    skipped = is_empty | is_header | _titles(is_header, is_remark | is_empty) | _footer(cells, is_empty, last)
    if len(cells) > 3:
        skipped[1] |= _is_row_of_units(cells.iloc[1], cells.iloc[2:SEARCHED_ROWS])

    is_inside = np.arange(len(cells)) < last
    is_reported = skipped & (~is_empty | is_inside)
    is_reported[0] = False
    if is_reported.any():
        rows = describe_rows(cells.index[is_reported])
        notes.append(f"Empty rows, repeated headers, titles, units and totals are skipped: {rows}.")
    return np.asarray(~skipped)


def _empty_rows(lines: pd.Index, n_filled: NDArray[np.intp], widths: pd.Series | None) -> NDArray[np.bool_]:
    is_empty: NDArray[np.bool_] = n_filled == 0
    if n_filled[0] != 1:
        return is_empty
    # In a table of one column, "" is a gap. Only a line with no cell at all is empty, and those at the end.
    is_trailing = np.arange(len(lines)) > np.flatnonzero(n_filled)[-1]
    if widths is None:
        return np.asarray(is_trailing)
    return np.asarray(is_trailing | (is_empty & (widths[lines] == 0).to_numpy()))


def _header_rows(cells: pd.DataFrame, is_named: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the first row and its repeats."""
    named = cells.loc[:, is_named]
    first_column = named.iloc[:, 0].astype(str)
    first_name = str(first_column.iloc[0]).strip().lower()
    candidates = np.flatnonzero(first_column.str.strip(" \ufeff").str.lower() == first_name)
    names = [fold_text(text_of(cell)) for cell in named.iloc[0]]
    is_header = np.zeros(len(cells), dtype=bool)
    for place, row in zip(candidates, named.iloc[candidates].to_numpy(), strict=True):
        is_header[place] = [fold_text(text_of(cell)) for cell in row] == names
    is_header[0] = True
    return is_header


def _titles(is_header: NDArray[np.bool_], could_be_title: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the rows right above each repeated header, which introduce another part of the table."""
    is_title = np.zeros(len(is_header), dtype=bool)
    for header in np.flatnonzero(is_header)[1:]:
        place = header - 1
        while place > 0 and could_be_title[place]:
            is_title[place] = True
            place -= 1
    return is_title


def _footer(cells: pd.DataFrame, is_empty: NDArray[np.bool_], last: int) -> NDArray[np.bool_]:
    """Mark the last full row, at `last`, if it is a total, and the footnotes below it."""
    is_footer = np.zeros(len(cells), dtype=bool)
    if is_empty[last:].any():
        is_footer[last + is_empty[last:].argmax() :] = True
    first_column = cells.iloc[:, 0]
    label = text_of(first_column.iloc[last])
    if looks_like_number(label):  # a footnote is a sentence where the others have a number
        for place in range(last + 1, len(cells)):
            is_footer[place] |= " " in text_of(first_column.iloc[place])
    if last > 2 and fold_text(label).rstrip(":") in _TOTALS:
        is_footer[last] |= not (first_column.iloc[1:last] == first_column.iloc[last]).any()
    return is_footer


def _is_row_of_units(row: pd.Series, below: pd.DataFrame) -> bool:
    """Tell whether `row` has no digit, and is all brackets or stands above two or more columns of numbers."""
    texts = [text_of(cell) for cell in row]
    if any(re.search(r"(?<![a-z^])\d", text) for text in texts):
        return False
    is_numeric = [all(looks_like_number(text_of(cell) or "0") for cell in column) for _, column in below.items()]
    over_numbers = [text for text, numeric in zip(texts, is_numeric, strict=True) if numeric and text]
    in_brackets = all(text[0] in "([" and text[-1] in ")]" for text in texts if text)
    is_ruled = len(over_numbers) > 1 and set("".join(texts)) <= set("-=")
    return in_brackets or is_ruled or sum(text.casefold() not in NO_VALUE for text in over_numbers) > 1
