"""From a grid of cells to the table in it."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows, text_of
from treetune.inputs.dialect import NO_HEADER
from treetune.inputs.errors import InputError
from treetune.inputs.files.data_rows import find_data_rows, gap_rows_note
from treetune.inputs.files.grid import SEARCHED_ROWS, ExpectedNames, Grid, default_name, filled_mask
from treetune.inputs.files.headers import find_header, lacks_cell_for_row_names, shift_header


def extract_table(
    grid: Grid, header: int | None, names: ExpectedNames, source: object, notes: list[str]
) -> pd.DataFrame:
    """Return the rows of data under their column names.

    Args:
        grid: All the file's cells.
        header: The line that holds the names, `NO_HEADER`, or None to find it.
        names: What is known of the columns.
        source: What messages call the file.
        notes: Gains a note for whatever is skipped.
    """
    filled = filled_mask(grid.cells)
    lines = grid.cells.index
    is_used = np.asarray(filled.any(axis=1))
    if not is_used.any():
        raise InputError(f"{source} is empty. A table needs a header line and rows.")
    line = header
    if line is None:
        line = find_header(grid.cells.iloc[np.flatnonzero(is_used)[:SEARCHED_ROWS]], names, source)
    if line == NO_HEADER:
        return _without_header(grid, filled, names, notes)
    if line not in lines[is_used]:
        raise InputError(f"--header is {line}, but {source} has nothing on that {lines.name}.")

    start = lines.get_loc(line)
    if header is None and is_used[:start].any():
        notes.append(f"Above the header, {describe_rows(lines[:start][is_used[:start]])} skipped. See --header.")
    if lacks_cell_for_row_names(grid, start, filled):
        grid = shift_header(grid, start)
        filled = filled_mask(grid.cells)
    return _below_header(grid, start, filled, names, source, notes)


def _without_header(grid: Grid, filled: NDArray[np.bool_], names: ExpectedNames, notes: list[str]) -> pd.DataFrame:
    lines = grid.cells.index
    columns = np.flatnonzero(filled.any(axis=0))
    if names.by_position(filled.shape[1]):  # a first or last column may be all gaps
        columns = np.arange(filled.shape[1])
    is_data = np.asarray(filled.any(axis=1))
    if names.answers_every_row:
        is_gaps = ~is_data & (len(columns) == 1 or ~grid.lacks_separators(lines))
        notes += [gap_rows_note(lines[is_gaps])] if is_gaps.any() else []
        is_data |= is_gaps
    cells = grid.cells.iloc[is_data, columns[0] : columns[-1] + 1]
    n_columns = cells.shape[1]
    titles = names.by_position(n_columns) or [default_name(place + 1) for place in range(n_columns)]
    return cells.set_axis(titles, axis="columns")


def _below_header(
    grid: Grid, start: int, filled: NDArray[np.bool_], names: ExpectedNames, source: object, notes: list[str]
) -> pd.DataFrame:
    is_used_column = filled[start:].any(axis=0)
    cells = grid.cells.iloc[start:, is_used_column]
    filled = filled[start:, is_used_column]
    is_data = find_data_rows(grid, cells, filled, names, notes)
    if not is_data.any():
        raise InputError(f"{source} has no rows. A table needs a header line and rows below it.")
    is_named = filled[0]
    if grid.separator:
        _check_widths(grid, cells.index[is_data], filled[is_data], is_named, source, notes)
    titles = [text_of(name) or default_name(place) for place, name in enumerate(cells.iloc[0], start=1)]
    cells = cells.set_axis(titles, axis="columns").loc[:, is_named | filled[is_data].any(axis=0)]
    return cells.iloc[1:] if is_data[1:].all() else cells[is_data]  # a slice copies nothing


def _check_widths(
    grid: Grid,
    lines: pd.Index,
    filled: NDArray[np.bool_],
    is_named: NDArray[np.bool_],
    source: object,
    notes: list[str],
) -> None:
    """Refuse long rows and note short ones. A separator too many or too few shifts the cells that follow it."""
    last_named = np.flatnonzero(is_named)[-1]
    is_long = filled[:, last_named + 1 :].any(axis=1)
    if is_long.any() and (grid.widths is not None or is_long.mean() < 0.5):
        raise InputError(
            f"{source} has more cells than the header has names ({describe_rows(lines[is_long])}). "
            f"Put quotes around cells that hold {grid.separator!r}, or give another --separator."
        )
    if grid.widths is None:
        return
    is_short = (grid.widths[lines].to_numpy() < is_named.sum()) & filled.any(axis=1)
    if is_short.any():
        rows = describe_rows(lines[is_short])
        notes.append(f"Some rows have fewer cells than the header, and their last are read as missing: {rows}.")
