"""Telling the rows of data from empty lines, repeated headers, titles, units, totals and footnotes."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, describe_rows, fold_text, text_of
from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import SEARCHED_ROWS, ExpectedNames, Grid, looks_like_number

_TOTAL = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|totale|totaal")
_AFTER_A_TOTAL = {"average", "mean", "median", "count", "min", "max"}
_FENCE = re.compile(r"(`{3,}|~{3,}|-{3,}|={3,})\w*")
_REMARK = re.compile(r"[*#†©]|\(\d+ rows?\b|(source|notes?|generated|exported|printed|end of)\b.*[: ]", re.IGNORECASE)
_PLACEHOLDERS = NO_VALUE | {"unknown", "unk", "tbd", "n/k", "not available", "not known", "pending", "error", "x"}
_MOST_SEARCHED_ROWS = 2 * SEARCHED_ROWS


def find_data_rows(
    grid: Grid, cells: pd.DataFrame, filled: NDArray[np.bool_], names: ExpectedNames, notes: list[str]
) -> NDArray[np.bool_]:
    """Mark the rows that are data.

    Args:
        grid: The whole file.
        cells: The header and every row below it.
        filled: Which of `cells` are not empty.
        names: Says whether each row is to get an answer.
        notes: Gains a note that names the skipped rows.

    Raises:
        InputError: A row may be data and may not, and nobody could be told.
    """
    rows = _Rows(grid, cells, filled)
    skipped = rows.is_header | rows.titles() | rows.footer()
    skipped[rows.first] |= rows.has_units(names.gaps)
    if names.refuses_doubt and (doubtful := rows.could_be_data(skipped)).any():
        raise InputError(
            f"It is not clear whether there is data, or a total, units or a footnote, in "
            f"{describe_rows(cells.index[doubtful])}. Send only the header and the rows, or send JSON."
        )
    is_gaps = rows.gaps(skipped) if names.answers_every_row else np.zeros(len(cells), dtype=bool)
    skipped |= rows.is_empty & ~is_gaps
    is_reported = skipped & (~rows.is_empty | (np.arange(len(cells)) < rows.last))
    is_reported[0] = False
    if is_reported.any():
        where = describe_rows(cells.index[is_reported])
        notes.append(f"Empty rows, repeated headers, titles, units and totals are skipped: {where}.")
    if is_gaps.any():
        notes.append(gap_rows_note(cells.index[is_gaps]))
    return np.asarray(~skipped)


def gap_rows_note(lines: pd.Index) -> str:
    """Word the note on rows that are answered although all their cells are empty."""
    return f"Rows of only empty cells get an answer too: {describe_rows(lines)}. If they are no data, remove them."


class _Rows:
    """The header and the rows below it. The arguments are those of `find_data_rows`."""

    def __init__(self, grid: Grid, cells: pd.DataFrame, filled: NDArray[np.bool_]) -> None:
        self._cells = cells
        self._filled = filled
        n_filled = filled.sum(axis=1)
        self._is_one_column = n_filled[0] == 1
        self.is_empty: NDArray[np.bool_] = n_filled == 0
        self.first = int((~self.is_empty[1:]).argmax()) + 1 if len(cells) > 1 else 0
        self.last = int(np.flatnonzero(n_filled)[-1])
        self._has_one_cell = (n_filled == 1) & filled[:, 0]
        self._lacks_separators = grid.lacks_separators(cells.index)
        self._is_blank = grid.is_blank(cells.index) if self._is_one_column else self._lacks_separators & self.is_empty
        self.is_header = _header_rows(cells, filled[0])

    def titles(self) -> NDArray[np.bool_]:
        """Mark the remarks right above each repeated header, which introduce another part of the table."""
        is_title = np.zeros(len(self._cells), dtype=bool)
        for header in np.flatnonzero(self.is_header)[1:]:
            for place in self._filled_rows_above(header):
                if not self._is_remark(place, is_set_apart=True):
                    break
                is_title[place] = True
        return is_title

    def footer(self) -> NDArray[np.bool_]:
        """Mark the footnotes at the end, and the totals above them."""
        is_footer = np.zeros(len(self._cells), dtype=bool)
        tail = self._filled_rows_above(len(self._cells))
        while tail and self._is_remark(tail[0], self._follows_an_empty_row(tail[0])):
            is_footer[tail.pop(0)] = True
        summaries = []
        for place in tail[:-1]:  # a total has a row above it
            label = self._summary_label(place)
            if not (_TOTAL.fullmatch(label) or label in _AFTER_A_TOTAL):
                break
            summaries.append(place)
            if _TOTAL.fullmatch(label):
                is_footer[summaries] = True
        return is_footer

    def has_units(self, declared_gaps: Collection[str]) -> bool:
        """Tell whether the first row has no digit, and is all brackets or stands above several columns of numbers."""
        if not 0 < self.first < self.last:
            return False
        texts = [text_of(cell) for cell in self._cells.iloc[self.first]]
        if any(re.search(r"(?<![a-z^])\d", text) for text in texts):
            return False
        numeric = (text for place, text in enumerate(texts) if text and self._holds_numbers(place, self.first + 1))
        over_numbers = list(map(fold_text, numeric))
        in_brackets = all(text[0] in "([" and text[-1] in ")]" for text in texts if text)
        is_ruled = set("".join(texts)) <= set("-=:") and any(len(text) > 2 for text in texts)
        gaps = _PLACEHOLDERS | set(map(fold_text, declared_gaps))
        return in_brackets or is_ruled or sum(text not in gaps for text in over_numbers) > 1

    def gaps(self, skipped: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the empty rows that may be data: neither a blank line, nor the space above a title or a footnote."""
        places = np.arange(len(self._cells))
        if self._is_one_column:  # a gap is a blank line there, so only those at the end are no rows
            is_gaps = self.is_empty & (places <= np.flatnonzero(~self._is_blank)[-1])
        else:
            is_gaps = self.is_empty & ~self._is_blank
        filled_rows = self._filled_rows
        following = filled_rows[np.minimum(np.searchsorted(filled_rows, places), len(filled_rows) - 1)]
        for place in np.unique(following[is_gaps & skipped[following] & (following > places)]):
            if self._has_one_cell[place] and not _FENCE.fullmatch(self._text(place)):
                is_gaps[(following == place) & (places < place)] = False
        return np.asarray(is_gaps)

    def could_be_data(self, skipped: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the skipped rows that have every cell, and no word where the others have numbers."""
        is_doubtful = skipped & ~self.is_header & (self._is_one_column | ~self._lacks_separators)
        for place in np.flatnonzero(is_doubtful):
            words = [(column, text_of(cell)) for column, cell in enumerate(self._cells.iloc[place]) if text_of(cell)]
            is_doubtful[place] = not any(
                _FENCE.fullmatch(text) or (not looks_like_number(text) and self._holds_numbers(column, 1, skipped))
                for column, text in words
            )
        return np.asarray(is_doubtful)

    def _filled_rows_above(self, place: int) -> list[int]:
        """List the nearest, from the bottom up and without the header."""
        above = self._filled_rows[1 : np.searchsorted(self._filled_rows, place)]
        return list(above[::-1][:_MOST_SEARCHED_ROWS])

    @cached_property
    def _filled_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.is_empty)

    def _follows_an_empty_row(self, place: int) -> bool:
        """Tell whether an empty row lies between this one and the last that has several cells."""
        while place > 1 and self._has_one_cell[place - 1] and not self._is_one_column:
            place -= 1
        return bool(self.is_empty[place - 1])

    def _is_remark(self, place: int, is_set_apart: bool) -> bool:
        """Tell a line of prose from a row in which only the first cell is filled."""
        if not (self._has_one_cell[place] or self._is_sentence_with_commas(place)):
            return False
        text = self._text(place)
        if _FENCE.fullmatch(text):
            return True
        if looks_like_number(text) or fold_text(text) in _PLACEHOLDERS or self._recurs(place, 0):
            return False
        is_bare = self._lacks_separators[place] and not self._is_one_column
        if self._holds_numbers(0, 1, self._has_one_cell & (not self._is_one_column), before=place):
            return is_set_apart or is_bare or " " in text or bool(_REMARK.match(text))
        if self._is_one_column:
            return False
        return (
            bool(_REMARK.match(text)) or (is_bare and (is_set_apart or " " in text)) or (is_set_apart and " " in text)
        )

    def _is_sentence_with_commas(self, place: int) -> bool:
        n_filled = self._filled[place].sum()
        return bool(n_filled < self._filled[0].sum() and self._filled[place, :n_filled].all()) and bool(
            re.match(r"(source|notes?) ?:", self._text(place), re.IGNORECASE)
        )

    def _summary_label(self, place: int) -> str:
        """Return the one word of a row that has only numbers beside it, unless its column has that word again."""
        row = self._cells.iloc[place].to_numpy()
        texts = {int(column): text_of(row[column]) for column in np.flatnonzero(self._filled[place])}
        column, label = next(iter(texts.items()))
        label = fold_text(label).rstrip(":")
        is_summary = (_TOTAL.fullmatch(label) or label in _AFTER_A_TOTAL) and not self._is_one_column
        others = [text for other, text in texts.items() if other != column]
        if not is_summary or self._recurs(place, column):
            return ""
        has_only_figures = all(re.search(r"\d", text) or fold_text(text) in NO_VALUE for text in others)
        return label if has_only_figures or self._holds_numbers(column, 1, before=place) else ""

    def _recurs(self, place: int, column: int) -> bool:
        """Tell whether a cell's value also stands in another row that has more cells."""
        cells = self._cells.iloc[:, column]
        is_same = (cells == cells.iloc[place]).to_numpy(bool) & (self._is_one_column | ~self._has_one_cell)
        is_same[place] = False
        return bool(is_same.any())

    def _holds_numbers(
        self, column: int, start: int, left_out: NDArray[np.bool_] | None = None, before: int | None = None
    ) -> bool:
        """Tell whether the first cells of a column, from the row `start` on, are nearly all numbers or dates."""
        rows = slice(start, min(start + SEARCHED_ROWS, before or len(self._cells)))
        is_used = self._filled[rows, column] & ~self.is_header[rows] & (True if left_out is None else ~left_out[rows])
        texts = [text_of(cell) for cell in self._cells.iloc[rows, column][is_used]]
        figures = [
            looks_like_number(re.sub(r"(?<=\d)[-/: ](?=\d)", "", text)) for text in texts if text not in NO_VALUE
        ]
        return bool(figures) and sum(figures) >= max(len(figures) - 2, 0.6 * len(figures))

    def _text(self, place: int, column: int = 0) -> str:
        return text_of(self._cells.iloc[place, column])


def _header_rows(cells: pd.DataFrame, is_named: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the first row and its repeats."""
    first_column = cells.iloc[:, int(is_named.argmax())].astype(str)
    first_name = str(first_column.iloc[0]).strip().lower()
    candidates = np.flatnonzero(first_column.str.strip(" \ufeff").str.lower() == first_name)
    is_header = np.zeros(len(cells), dtype=bool)
    if len(candidates) > 1:
        names, *others = (
            [fold_text(text_of(cell)) for cell in row] for row in cells.iloc[candidates].to_numpy()[:, is_named]
        )
        is_header[candidates[1:]] = [row == names for row in others]
    is_header[0] = True
    return is_header
