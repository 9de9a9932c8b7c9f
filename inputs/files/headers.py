"""From a grid of cells to a table: finding its header, and leaving out the rows that are no data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, folded, places, text_of
from treetune.inputs.dialect import NO_HEADER
from treetune.inputs.errors import InputError

SEARCHED_ROWS = 60
_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d.,]*(e[-+]?\d+)?%?|[-+]?\.\d+", re.IGNORECASE)
_TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass(frozen=True)
class Grid:
    cells: pd.DataFrame
    """With "" for an empty one, indexed by line or row."""
    separator: str | None = None
    widths: pd.Series | None = None
    """How many cells each line had, where they differ."""


@dataclass(frozen=True)
class Names:
    """What is known of the columns beforehand."""

    wanted: Sequence[str] = ()
    in_order: Sequence[Sequence[str]] = ()
    """The names to give a file that has no header: the first list that is as long as its rows."""
    expects_no_header: bool = False

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(folded, self.wanted))

    def count_in(self, row: Iterable[object]) -> int:
        return len(self._folded.intersection(folded(text_of(cell)) for cell in row)) if self.wanted else 0


def unnamed(place: int | str) -> str:
    return f"column {place}"


def to_table(grid: Grid, header: int | None, names: Names, source: object, notes: list[str]) -> pd.DataFrame:
    filled = _filled(grid.cells)
    rows, columns = np.asarray(filled.any(axis=1)), np.asarray(filled.any(axis=0))
    if not rows.any():
        raise InputError(f"{source} is empty. A table needs a header line and rows.")
    head = grid.cells.iloc[np.flatnonzero(rows)[:SEARCHED_ROWS]]
    line = _find_header(head, _filled(head), names, source) if header is None else header
    if line == NO_HEADER:
        cells = grid.cells.iloc[rows, columns.argmax() : len(columns) - columns[::-1].argmax()]
        known = [order for order in names.in_order if len(order) == cells.shape[1]]
        return cells.set_axis(known[0] if known else [unnamed(n + 1) for n in range(cells.shape[1])], axis="columns")
    if line not in grid.cells.index[rows]:
        raise InputError(f"--header is {line}, but {source} has nothing on that {grid.cells.index.name}.")
    start = grid.cells.index.get_loc(line)
    if header is None and rows[:start].any():
        notes.append(f"Above the header, {places(grid.cells.index[:start][rows[:start]])} skipped. See --header.")
    grid, filled = _with_row_names(grid, start, filled)
    columns = np.asarray(filled[start:].any(axis=0))
    cells, filled = grid.cells.iloc[start:, columns], filled[start:, columns]
    is_data = _data_rows(cells, filled, grid.widths, notes)
    if not is_data.any():
        raise InputError(f"{source} has no rows. A table needs a header line and rows below it.")
    columns = filled[0] | filled[is_data].any(axis=0)
    if grid.separator:
        _check_widths(grid, cells.index[is_data], filled[is_data], filled[0], source, notes)
    titles = [text_of(name) or unnamed(place) for place, name in enumerate(cells.iloc[0], start=1)]
    cells = cells.set_axis(titles, axis="columns").loc[:, columns]
    return cells.iloc[1:] if is_data[1:].all() else cells[is_data]


def _filled(cells: pd.DataFrame) -> NDArray[np.bool_]:
    filled = np.empty(cells.shape, dtype=bool, order="F")
    for place, (_, column) in enumerate(cells.items()):
        filled[:, place] = ((column != "") & (column != " ")).to_numpy(bool)
    return filled


def _find_header(head: pd.DataFrame, filled: NDArray[np.bool_], names: Names, source: object) -> int:
    """The first line with the wanted names or, without them, the first that is about as full as the table."""
    counts = filled.sum(axis=1)
    is_full = counts > np.quantile(counts, 0.75, method="higher") / 2
    found = np.array([names.count_in(row) for row in head.to_numpy()])
    if found.any():
        place = int(max(np.flatnonzero(found == found.max()), key=lambda place: is_full[place]))
    else:
        place = int(is_full.argmax())
    fits_by_place = any(len(order) == np.ptp(np.flatnonzero(filled.any(axis=0))) + 1 for order in names.in_order)
    if names.expects_no_header and fits_by_place and not found.any():
        return NO_HEADER
    if found[place] > 1 or not _looks_like_data(head.iloc[place:]):
        return int(head.index[place])
    place = min(place, int(is_full.argmax()))  # a target given as "26" may be found among the values
    numbered = f"'{unnamed(1)}' to '{unnamed(int(filled.any(axis=0).sum()))}'"
    named = "those of the training data, in their order" if fits_by_place else numbered
    raise InputError(
        f"{source} seems to have no header: {head.index.name} {head.index[place]} holds values like those below it. "
        f"Give --header none, and its columns are {named}. "
        f"If those are the names, give --header {head.index[place]}."
    )


def _looks_like_data(rows: pd.DataFrame) -> bool:
    texts = np.array([[text_of(cell) for cell in row] for row in rows.to_numpy()[:20]])
    is_number = np.vectorize(lambda text: bool(_NUMBER.fullmatch(text)), otypes=[bool])(texts)
    if len(texts) < 2:
        return bool(is_number.any())
    numeric = is_number[1:].mean(axis=0) > 0.5
    if not numeric.any():
        return len(texts) > 5 and (texts[1:] == texts[0]).any(axis=0).mean() > 0.7
    named = texts[0, is_number[0]]
    counts_up = len(named) > 1 and all(map(str.isdecimal, named)) and (np.diff(list(map(int, named))) == 1).all()
    return bool(is_number[0, numeric].mean() > 0.5 and not counts_up)  # years, or the columns of an array


def _with_row_names(grid: Grid, start: int, filled: NDArray[np.bool_]) -> tuple[Grid, NDArray[np.bool_]]:
    """R writes each row's name first, and no header cell for it."""
    if grid.widths is None:
        return grid, filled
    width, below = grid.widths.iloc[start], filled[start + 1 :].any(axis=1)
    is_one_longer = (grid.widths.iloc[start + 1 :][below] == width + 1).all()
    if not (below.any() and is_one_longer and filled[start + 1 :, width].any()):
        return grid, filled
    if grid.cells.iloc[start + 1 :, 0][below].duplicated().any():
        return grid, filled
    cells = grid.cells.copy()
    cells.iloc[start] = ["", *cells.iloc[start, :-1]]
    return Grid(cells, grid.separator), _filled(cells)


def _data_rows(
    cells: pd.DataFrame, filled: NDArray[np.bool_], widths: pd.Series | None, notes: list[str]
) -> NDArray[np.bool_]:
    """The first row is the header."""
    counts, width = filled.sum(axis=1), int(filled[0].sum())
    is_empty = counts == 0
    if width == 1:  # there, a gap is written as ""
        is_empty &= False if widths is None else (widths[cells.index] == 0).to_numpy()
        is_empty |= np.arange(len(cells)) > np.flatnonzero(counts)[-1]
    is_header = _repeats_of_the_first(cells, filled[0])
    is_note = (counts == 1) & filled[:, 0] & (width > 2)
    skipped = is_empty | is_header
    for place in np.flatnonzero(is_header)[1:]:  # the title of another part
        while (place := place - 1) and (is_note[place] or is_empty[place]):
            skipped[place] = True
    if len(cells) > 3:
        skipped[1] |= _is_row_of_units(cells.iloc[1], cells.iloc[2:SEARCHED_ROWS])
    last = np.flatnonzero(~(is_note | is_empty))[-1]
    if len(gaps := np.flatnonzero(is_empty[last:])):
        skipped[last + gaps[0] :] = True
    for place in range(last + 1, len(cells)):  # a footnote is a sentence where the others have a number
        skipped[place] |= bool(_NUMBER.fullmatch(text_of(cells.iloc[last, 0]))) and " " in text_of(cells.iloc[place, 0])
    if last > 2 and folded(text_of(cells.iloc[last, 0])).rstrip(":") in _TOTALS:
        skipped[last] |= not (cells.iloc[1:last, 0] == cells.iloc[last, 0]).any()
    inside = np.arange(len(cells)) < last
    if (told := skipped & (~is_empty | inside))[1:].any():
        notes.append(
            f"Empty rows, repeated headers, titles, units and totals are skipped: {places(cells.index[told][1:])}."
        )
    return np.asarray(~skipped)


def _is_row_of_units(row: pd.Series, below: pd.DataFrame) -> bool:
    """It has no digit, and stands above two or more columns that are all numbers, or is all brackets or dashes."""
    texts = [text_of(cell) for cell in row]
    if any(re.search(r"(?<![a-z^])\d", text) for text in texts):
        return False
    is_numeric = [all(_NUMBER.fullmatch(text_of(cell) or "0") for cell in column) for _, column in below.items()]
    over_numbers = [text for text, numeric in zip(texts, is_numeric, strict=True) if numeric and text]
    in_brackets = all(text[0] in "([" and text[-1] in ")]" for text in texts if text)
    is_ruled = len(over_numbers) > 1 and set("".join(texts)) <= set("-=")
    return in_brackets or is_ruled or sum(text.casefold() not in NO_VALUE for text in over_numbers) > 1


def _repeats_of_the_first(cells: pd.DataFrame, is_named: NDArray[np.bool_]) -> NDArray[np.bool_]:
    named = cells.loc[:, is_named]
    first = named.iloc[:, 0].astype(str)
    candidates = np.flatnonzero(first.str.strip(" \ufeff").str.lower() == str(first.iloc[0]).strip().lower())
    names = [folded(text_of(cell)) for cell in named.iloc[0]]
    repeats = np.zeros(len(cells), dtype=bool)
    for place, row in zip(candidates, named.iloc[candidates].to_numpy(), strict=True):
        repeats[place] = [folded(text_of(cell)) for cell in row] == names
    repeats[0] = True
    return repeats


def _check_widths(
    grid: Grid,
    lines: pd.Index,
    filled: NDArray[np.bool_],
    is_named: NDArray[np.bool_],
    source: object,
    notes: list[str],
) -> None:
    """A separator too many or too few shifts the cells that follow it."""
    beyond = filled[:, len(is_named) - is_named[::-1].argmax() :].any(axis=1)
    if beyond.any() and (grid.widths is not None or beyond.mean() < 0.5):
        raise InputError(
            f"{source} has more cells than the header has names ({places(lines[beyond])}). "
            f"Put quotes around cells that hold {grid.separator!r}, or give another --separator."
        )
    if grid.widths is not None and (short := grid.widths[lines].to_numpy() < is_named.sum()).any():
        notes.append(
            f"Some rows have fewer cells than the header, and their last are read as missing: {places(lines[short])}."
        )
