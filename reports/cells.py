"""A table's cells as text, the same in the terminal and on a page."""

from treetune.models.explanation import Cell, Figure, Share, short_number


def cell_text(cell: Cell) -> str:
    """Write a cell as it is shown. An empty one gives an empty string."""
    if isinstance(cell, Share):
        return "<1%" if 0 < cell.value < 0.005 else f"{cell.value:.0%}"
    if isinstance(cell, float):
        return short_number(cell, 3)
    if isinstance(cell, int):
        return f"{cell:,}"
    return cell or ""


def is_numeric(cell: Cell) -> bool:
    """Say whether a cell is aligned as numbers are."""
    return isinstance(cell, Figure | Share | int | float)
