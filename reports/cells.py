"""A table's cells as text, the same in the terminal and on a page."""

from treetune.models.explanation import Cell, Share, short_number


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Share):
        return "<1%" if 0 < cell.value < 0.005 else f"{cell.value:.0%}"
    if isinstance(cell, float):
        return short_number(cell, 3)
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


def is_numeric(cell: Cell) -> bool:
    return isinstance(cell, Share | int | float)
