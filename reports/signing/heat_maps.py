"""A term as a coloured grid, cut into blocks that are no wider than a page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from treetune.models.explanation import Entry, PointsTable
from treetune.reports.lettering import text_width

_GRID_WIDTH = 570  # what A4 leaves beside the rows' labels
_DETAIL_SIZE = 9
_POINTS_SIZE = 11
_CELL_PADDING = 7
_LEAST_CELL_WIDTH = 56
_LONGEST_HEADING = 60
_LABEL_START = 16
_RISING = (232, 145, 45)
_FALLING = (63, 116, 181)
_DEEPEST_SHADE = 0.5  # dark text stays legible on it


@dataclass(frozen=True)
class Heading:
    """That of a row or column: the bin's number, if it is a bin, and its label."""

    number: int | None
    label: str

    @property
    def is_long(self) -> bool:
        """Whether the label stands in a key below the table, which has only its start."""
        return self.number is not None and len(self.label) > _LONGEST_HEADING

    @property
    def short_label(self) -> str:
        """What the table has room for."""
        return f"{self.label[:_LABEL_START]}… (see below)" if self.is_long else self.label


@dataclass(frozen=True)
class Tile:
    """One cell of a grid, with its colour as CSS."""

    entry: Entry
    colour: str


@dataclass(frozen=True)
class HeatMap:
    """A term's entries by row and column.

    Args:
        output: The class or target whose points they are, or nothing if each has a column.
        rows: The heading of each row.
        columns: That of each column.
        tiles: [rows][columns]
        blocks: The indices of the columns that are printed side by side.
    """

    output: str
    rows: Sequence[Heading]
    columns: Sequence[Heading]
    tiles: Sequence[Sequence[Tile]]
    blocks: Sequence[range]


def heat_map(term: PointsTable, output: str = "") -> HeatMap:
    """Lay out a pair's points for one output or, without one, a one-column term's points for all its outputs."""
    rows = bin_headings(term.axes[0].labels)
    if output:
        columns = bin_headings(term.axes[1].labels)
        flat = _tiles(term.entries[output])
        tiles = [flat[start : start + len(columns)] for start in range(0, len(flat), len(columns))]
    else:
        columns = [Heading(None, name) for name in term.entries]
        tiles = [list(row) for row in zip(*map(_tiles, term.entries.values()), strict=True)]
    cell_width = max(_LEAST_CELL_WIDTH, *(_width(tile.entry) for row in tiles for tile in row))
    n_blocks = math.ceil(len(columns) / max(1, _GRID_WIDTH // cell_width))
    size = math.ceil(len(columns) / n_blocks)
    blocks = [range(start, min(start + size, len(columns))) for start in range(0, len(columns), size)]
    return HeatMap(output, rows, columns, tiles, blocks)


def bin_headings(labels: Sequence[str]) -> list[Heading]:
    """Number a column's bins."""
    return [Heading(number, label) for number, label in enumerate(labels, start=1)]


def _tiles(entries: Sequence[Entry]) -> list[Tile]:
    """Shade each entry by its points' share of the largest: orange above zero, and blue below."""
    largest = max(abs(entry.points) for entry in entries) or 1
    tiles = []
    for entry in entries:
        shade = _DEEPEST_SHADE * abs(entry.points) / largest
        channels = [round(255 - shade * (255 - full)) for full in (_RISING if entry.points > 0 else _FALLING)]
        tiles.append(Tile(entry, f"#{bytes(channels).hex()}"))
    return tiles


def _width(entry: Entry) -> float:
    details = [f"{entry.training_rows:,}"]
    if entry.check:
        check = entry.check
        details = [f"{details[0]} | {check.rows:,}", f"({check.interval_text})", f"pred {check.predicted_text}"]
    widest = max(text_width(text, _DETAIL_SIZE) for text in details)
    return _CELL_PADDING + max(widest, text_width(entry.text, _POINTS_SIZE, bold=True))
