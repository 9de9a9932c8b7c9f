"""The sheets of an xlsx workbook as grids, and the choice among them."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.files.grid import SEARCHED_ROWS, ExpectedNames, Grid
from treetune.inputs.files.limits import MAX_WORKBOOK_CELLS, check_shape, check_unpacked_size


class _Fit(NamedTuple):
    """How likely a sheet is to be the one that is meant. The greater is likelier."""

    has_rows: bool
    n_wanted_names: int
    is_visible: bool


def read_sheet(content: bytes, wanted: str | None, names: ExpectedNames, source: object, notes: list[str]) -> Grid:
    """Read one sheet of a workbook.

    Args:
        content: The whole file.
        wanted: The sheet's name, or None for the one that has the wanted column names.
        names: What is known of the columns.
        source: What messages call the file.
        notes: Gains a note if there was a choice.
    """
    import openpyxl  # slow to import, and few tables are workbooks

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked_size(sum(part.file_size for part in archive.infolist()), len(content), source)
    with warnings.catch_warnings(action="ignore"):  # about styles, which are of no interest
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if wanted is not None and wanted not in sheets:
            raise unknown_name(f"sheet in {source} called", wanted, sheets)
        title = wanted or _choose_sheet(sheets, names, source)
        grid = _to_grid(sheets[title], source)
    if len(sheets) > 1 and wanted is None:
        notes.append(f"Of the sheets of {source}, {title!r} is read. --sheet chooses another.")
    return grid


def _choose_sheet(sheets: dict[str, Any], names: ExpectedNames, source: object) -> str:
    if not sheets:
        raise InputError(f"{source} has no sheets.")
    fits = {title: _fit(sheet, names) for title, sheet in sheets.items()}
    best_fit = max(fits.values())
    best = [title for title, fit in fits.items() if fit == best_fit]
    if len(best) > 1 and best_fit.has_rows:
        raise InputError(
            f"{source} has several sheets that could be meant: {listing([*map(repr, best)])}. Give --sheet."
        )
    return best[0]


def _fit(sheet: Any, names: ExpectedNames) -> _Fit:
    head = [row for row in islice(_rows(sheet), SEARCHED_ROWS) if row]
    return _Fit(len(head) > 1, max(map(names.count_in, head), default=0), sheet.sheet_state == "visible")


def _to_grid(sheet: Any, source: object) -> Grid:
    rows = []
    width = 0
    for row in _rows(sheet):
        rows.append(row)
        width = max(width, len(row))
        check_shape(len(rows), width, source, MAX_WORKBOOK_CELLS)
    padded = [row + [""] * (width - len(row)) for row in rows]
    return Grid(pd.DataFrame(padded, index=pd.RangeIndex(1, len(rows) + 1, name="row"), dtype=object))


def _rows(sheet: Any) -> Iterator[list[object]]:
    sheet.reset_dimensions()  # some programs write a wrong size
    for cells in sheet.iter_rows():
        row = [_value(cell) for cell in cells]
        while row and row[-1] == "":
            row.pop()
        yield row


def _value(cell: Any) -> object:
    """Return a cell as the spreadsheet shows it, and as it would stand in a CSV that was saved from there."""
    if cell.value is None or cell.data_type == "e":
        return ""
    if cell.data_type == "n" and "%" in (cell.number_format or ""):
        return f"{cell.value * 100:.12e}%"
    return cell.value
