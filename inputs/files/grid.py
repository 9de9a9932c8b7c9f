"""A file's cells before it is known which rows are the header and the data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import fold_text, text_of

SEARCHED_ROWS = 60
_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d.,]*(e[-+]?\d+)?%?|[-+]?\.\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """Every cell of a text file or a sheet.

    Args:
        cells: With "" for an empty one, indexed by line or row.
        separator: That of a text file.
        widths: How many cells each line had, where they differ.
    """

    cells: pd.DataFrame
    separator: str | None = None
    widths: pd.Series | None = None


@dataclass(frozen=True)
class ExpectedNames:
    """What is known of a file's columns before it is read.

    Args:
        wanted: Names that the header should hold. They help to find it, the separator and the sheet.
        in_order: The names to give a file that has no header: the first list that is as long as its rows.
        expects_no_header: Whether a file that has none of the wanted names is taken to have no header.
    """

    wanted: Sequence[str] = ()
    in_order: Sequence[Sequence[str]] = ()
    expects_no_header: bool = False

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold_text, self.wanted))

    def count_in(self, row: Iterable[object]) -> int:
        """Count the wanted names in `row`, whatever their case and spacing."""
        if not self.wanted:
            return 0
        return len(self._folded.intersection(fold_text(text_of(cell)) for cell in row))

    def by_position(self, n_columns: int) -> Sequence[str] | None:
        """Return the names for a file of `n_columns` that has no header, if any are known."""
        return next((names for names in self.in_order if len(names) == n_columns), None)


def default_name(position: int | str) -> str:
    """Name a column that has no name by its position, counted from 1."""
    return f"column {position}"


def filled_mask(cells: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the cells that are not empty."""
    filled = np.empty(cells.shape, dtype=bool, order="F")
    for place, (_, column) in enumerate(cells.items()):
        filled[:, place] = ((column != "") & (column != " ")).to_numpy(bool)
    return filled


def looks_like_number(text: str) -> bool:
    """Tell a number from a name, roughly."""
    return bool(_NUMBER.fullmatch(text))
