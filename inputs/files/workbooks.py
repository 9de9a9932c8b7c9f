"""The sheets of an xlsx workbook as grids, and the choice among them."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd

from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.files.headers import SEARCHED_ROWS, Grid, Names
from treetune.inputs.files.limits import MAX_WORKBOOK_CELLS, check_shape, check_unpacked_size


def read_sheet(content: bytes, wanted: str | None, names: Names, source: object, notes: list[str]) -> Grid:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked_size(sum(part.file_size for part in archive.infolist()), len(content), source)
    with warnings.catch_warnings(action="ignore"):  # about styles, which are of no interest
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if wanted is not None and wanted not in sheets:
            raise unknown_name(f"sheet in {source} called", wanted, sheets)
        title = wanted or _choose(sheets, names, source)
        rows, width = [], 0
        for row in _rows(sheets[title]):
            rows.append(row)
            check_shape(len(rows), width := max(width, len(row)), source, MAX_WORKBOOK_CELLS)
    if len(sheets) > 1 and wanted is None:
        notes.append(f"Of the sheets of {source}, {title!r} is read. --sheet chooses another.")
    padded = [row + [""] * (width - len(row)) for row in rows]
    return Grid(pd.DataFrame(padded, index=pd.RangeIndex(1, len(rows) + 1, name="row"), dtype=object))


def _choose(sheets: dict[str, Any], names: Names, source: object) -> str:
    scores = {}
    for title, sheet in sheets.items():
        head = [row for row in islice(_rows(sheet), SEARCHED_ROWS) if row]
        scores[title] = (len(head) > 1, max(map(names.count_in, head), default=0), sheet.sheet_state == "visible")
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]][0]:
        raise InputError(
            f"{source} has several sheets that could be meant: {listing([*map(repr, best)])}. Give --sheet."
        )
    if not best:
        raise InputError(f"{source} has no sheets.")
    return best[0]


def _rows(sheet: Any) -> Iterator[list[object]]:
    sheet.reset_dimensions()  # some programs write a wrong size
    for cells in sheet.iter_rows():
        row = [_value(cell) for cell in cells]
        while row and row[-1] == "":
            row.pop()
        yield row


def _value(cell: Any) -> object:
    """As the spreadsheet shows it, and as it would stand in a CSV that was saved from there."""
    if cell.value is None or cell.data_type == "e":
        return ""
    if cell.data_type == "n" and "%" in (cell.number_format or ""):
        return f"{cell.value * 100:.12e}%"
    return cell.value
