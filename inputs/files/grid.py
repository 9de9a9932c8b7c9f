"""A file's cells before it is known which rows are the header and the data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import fold_text

SEARCHED_ROWS = 60
_WIDE_COLUMNS = 500
_FEW_ROWS = 1000
_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d.,]*(e[-+]?\d+)?%?|[-+]?\.\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """Every cell of a text file or a sheet.

    Args:
        cells: With "" for an empty one, indexed by line or row.
        separator: That of a text file.
        widths: How many cells each line had, where they differ.
        blank_lines: Where they do not differ otherwise, the lines that had no character at all.
    """

    cells: pd.DataFrame
    separator: str | None = None
    widths: pd.Series | None = None
    blank_lines: Sequence[int] | NDArray[np.intp] = ()

    def is_blank(self, lines: pd.Index) -> NDArray[np.bool_]:
        """Mark those of `lines` that have no cell, not even an empty one."""
        return np.asarray(lines.isin(self.blank_lines) if self.widths is None else self.widths[lines] == 0)

    def lacks_separators(self, lines: pd.Index) -> NDArray[np.bool_]:
        """Mark those of `lines` that have at most one cell."""
        return self.is_blank(lines) if self.widths is None else np.asarray(self.widths[lines] <= 1)


@dataclass(frozen=True)
class ExpectedNames:
    """What is known of a file's columns before it is read.

    Args:
        wanted: Names that the header should hold. They help to find it, the separator and the sheet.
        in_order: The names to give a file that has no header: the first list that is as long as its rows.
        expects_no_header: Whether a file that has none of the wanted names is taken to have no header.
        gaps: The declared ones, which in a first row are no units.
        answers_every_row: Whether a row of only empty cells is data, as it is when each row gets an answer.
        refuses_doubt: Whether a row that would be skipped, but may be data, is an error. A request gets no warnings.
    """

    wanted: Sequence[str] = ()
    in_order: Sequence[Sequence[str]] = ()
    expects_no_header: bool = False
    gaps: Sequence[str] = ()
    answers_every_row: bool = False
    refuses_doubt: bool = False

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold_text, self.wanted))

    @cached_property
    def _first_words(self) -> set[str]:
        return {word for name in self._folded for word in name.split()[:1]}

    def count_in(self, row: Iterable[object]) -> int:
        """Count the wanted names in `row`, whatever their case and spacing."""
        if not self.wanted:
            return 0
        texts = list(map(str, row))
        words = fold_text(" ".join(texts)).replace("\ufeff", "").replace("\u200b", "").split()
        if self._first_words.isdisjoint(words):  # a row of 20,000 numbers is spared the folding of each
            return 0
        return len(self._folded.intersection(map(fold_text, texts)))

    def by_position(self, n_columns: int) -> Sequence[str] | None:
        """Return the names for a file of `n_columns` that has no header, if any are known."""
        return next((names for names in self.in_order if len(names) == n_columns), None)


def default_name(position: int | str) -> str:
    """Name a column that has no name by its position, counted from 1."""
    return f"column {position}"


def filled_mask(cells: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the cells that are not empty."""
    if (cells.dtypes == np.dtype(object)).all():
        return np.asarray((cells.to_numpy() != "") & (cells.to_numpy() != " "))
    filled = np.empty(cells.shape, dtype=bool, order="F")
    for place, (_, column) in enumerate(cells.items()):
        filled[:, place] = ((column != "") & (column != " ")).to_numpy(bool)
    return filled


def is_wide(n_rows: int, n_columns: int) -> bool:
    """Tell whether a table's cost lies in the calls for each of its columns, more than in its cells."""
    return n_columns >= _WIDE_COLUMNS and 0 < n_rows <= _FEW_ROWS


def looks_like_number(text: str) -> bool:
    """Tell a number from a name, roughly."""
    return bool(_NUMBER.fullmatch(text))
