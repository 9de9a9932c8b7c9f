"""Finding the header among the first rows of a grid."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import text_of
from treetune.inputs.dialect import NO_HEADER
from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import ExpectedNames, Grid, default_name, filled_mask, looks_like_number

_COMPARED_ROWS = 20
_COMPARED_COLUMNS = 500


def find_header(head: pd.DataFrame, names: ExpectedNames, source: object) -> int:
    """Find the first line with the wanted names or, without them, the first that is about as full as the table.

    Args:
        head: The first rows that are not empty.
        names: What is known of the columns.
        source: What messages call the file.

    Returns:
        The line, or `NO_HEADER`.

    Raises:
        InputError: That line holds values like those below it.
    """
    filled = filled_mask(head)
    n_filled = filled.sum(axis=1)
    is_full = n_filled > np.quantile(n_filled, 0.75, method="higher") / 2
    first_full = int(is_full.argmax())
    n_names = np.array([names.count_in(row) for row in head.to_numpy()])
    place = first_full
    if n_names.any():
        place = int(max(np.flatnonzero(n_names == n_names.max()), key=lambda row: is_full[row]))

    filled_columns = np.flatnonzero(filled.any(axis=0))
    fits_by_position = names.by_position(int(np.ptp(filled_columns)) + 1) is not None
    if names.expects_no_header and fits_by_position and not n_names.any():
        return NO_HEADER
    if n_names[place] > 1 or not _starts_with_data(head.iloc[place:]):
        return int(head.index[place])

    line = head.index[min(place, first_full)]  # a target given as "26" may be found among the values
    numbered = f"'{default_name(1)}' to '{default_name(len(filled_columns))}'"
    named = "those of the training data, in their order" if fits_by_position else numbered
    raise InputError(
        f"{source} seems to have no header: {head.index.name} {line} holds values like those below it. "
        f"Give --header none, and its columns are {named}. "
        f"If those are the names, give --header {line}."
    )


def lacks_cell_for_row_names(grid: Grid, start: int, filled: NDArray[np.bool_]) -> bool:
    """Tell whether each row starts with its name, for which the header at `start` has no cell. R writes so."""
    if grid.widths is None:
        return False
    width = grid.widths.iloc[start]
    is_used = filled[start + 1 :].any(axis=1)
    is_one_longer = (grid.widths.iloc[start + 1 :][is_used] == width + 1).all()
    if not (is_used.any() and is_one_longer and filled[start + 1 :, width].any()):
        return False
    return not grid.cells.iloc[start + 1 :, 0][is_used].duplicated().any()


def shift_header(grid: Grid, start: int) -> Grid:
    """Move the header at `start` one cell to the right."""
    cells = grid.cells.copy()
    cells.iloc[start] = ["", *cells.iloc[start, :-1]]
    return Grid(cells, grid.separator, blank_lines=cells.index[grid.lacks_separators(cells.index)].to_numpy())


def _starts_with_data(rows: pd.DataFrame) -> bool:
    compared = rows.iloc[:_COMPARED_ROWS, :_COMPARED_COLUMNS]
    texts = np.array([[text_of(cell) for cell in row] for row in compared.to_numpy()])
    is_number = np.vectorize(looks_like_number, otypes=[bool])(texts)
    if len(texts) < 2:
        return bool(is_number.any())
    is_numeric_column = is_number[1:].mean(axis=0) > 0.5
    if not is_numeric_column.any():
        recurs_below = (texts[1:] == texts[0]).any(axis=0)
        return len(texts) > 5 and recurs_below.mean() > 0.7
    return bool(is_number[0, is_numeric_column].mean() > 0.5 and not _counts_up(texts[0, is_number[0]]))


def _counts_up(texts: NDArray[np.str_]) -> bool:
    """Tell whether these are consecutive whole numbers, as are years or the columns of an array."""
    if len(texts) < 2 or not all(map(str.isdecimal, texts)):
        return False
    return bool((np.diff([int(text) for text in texts]) == 1).all())
