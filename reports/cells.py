"""A table's cells as text, the same in the terminal and on a page."""

from treetune.models.explanation import Cell, Figure, Share, short_number


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Share):
        return "<1%" if 0 < cell.value < 0.005 else f"{cell.value:.0%}"
    if isinstance(cell, float):
        return short_number(cell, 3)
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


def error_figure(error: float) -> Figure:
    """With its trailing zeros, so that a column of errors lines up."""
    return Figure(f"{error:,.0f}" if error >= 1000 else f"{error:#.4g}")


def is_numeric(cell: Cell) -> bool:
    return isinstance(cell, Figure | Share | int | float)
