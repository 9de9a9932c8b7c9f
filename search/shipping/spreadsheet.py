"""Sheets as an xlsx file, in which text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from treetune.models.base.workbook import Cell, Sheet

# What XML cannot hold or would change, and the start of any text that looks like the escape for that.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_NARROWEST = 8
_WIDEST = 45
_BOLD = Font(bold=True)
_SHADED = PatternFill("solid", fgColor="E8ECF1")
_WRAPPED = Alignment(wrap_text=True, vertical="top")


def write_workbook(sheets: Sequence[Sheet], path: Path) -> None:
    """Write the sheets to `path`, each as wide as one printed page."""
    workbook = Workbook()
    workbook.remove(workbook.active)
    for sheet in sheets:
        page = workbook.create_sheet(sheet.title)
        for index, row in enumerate(sheet.rows):
            for column, value in enumerate(row, start=1):
                cell = page.cell(index + 1, column)
                _fill(cell, value)
                if index in sheet.headings:
                    cell.font = _BOLD
                    cell.fill = _SHADED
                if len(row) > 1:  # a sentence alone in its row runs on across the empty cells
                    cell.alignment = _WRAPPED
        for column, width in _widths(sheet).items():
            page.column_dimensions[get_column_letter(column)].width = width
        if sheet.headings == {0}:
            page.freeze_panes = "A2"
            page.print_title_rows = "1:1"
        page.page_setup.orientation = "landscape"
        page.page_setup.fitToHeight = 0
        page.sheet_properties.pageSetUpPr.fitToPage = True
    workbook.save(path)


def _fill(cell: Any, value: Cell) -> None:
    if not isinstance(value, str):
        cell.value = value
        return
    cell.value = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
    cell.data_type = "s"  # openpyxl takes =1+1 for a formula, and #N/A for an error
    cell.quotePrefix = True  # so it is still text after someone has edited the cell


def _widths(sheet: Sheet) -> dict[int, int]:
    widths: dict[int, int] = {}
    for row in sheet.rows:
        for column, value in enumerate(row if len(row) > 1 else (), start=1):
            needed = len(value) + 2 if isinstance(value, str) else len(f"{value or 0:.10g}") + 2
            widths[column] = max(widths.get(column, _NARROWEST), min(needed, _WIDEST))
    return widths
