"""Which way to read a column, from how its training cells look."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows
from treetune.inputs.columns import Column, ColumnKind, Spelling, not_dates_error, not_numbers_error
from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import default_name
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import PARTS, holds_dates, read_dates
from treetune.inputs.parsing.levels import count_levels, merging_note, sort_levels
from treetune.inputs.parsing.numbers import Numbers, holds_no_numbers, read_numbers
from treetune.inputs.parsing.words import count_spoken_words, distinct_texts, find_vocabulary, words_of

MAX_CATEGORIES = 10_000
_MOSTLY = 0.9
_FEW_VALUES = 20
_ROWS_TO_SPOT_AN_ID = 30
_WORDS_OF_FREE_TEXT = 6
_WORDS_OF_A_NAME = 1.5
_SHARING_VALUES = 0.25
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|index|idx|key|no|nr|row|serial)\.?$)|[a-z](Id|ID)$|^#$|^Unnamed: 0$")


def guess_column(cells: pd.Series, kind: ColumnKind | None, conventions: Conventions, notes: list[str]) -> Column:
    """Decide how to read a column.

    Args:
        cells: Its training cells.
        kind: What the user said it is, or None to go by how it looks.
        conventions: Those of its table.
        notes: Gains a note if the column is left out or taken for text, or some of its values are merged or dropped.
    """
    name = str(cells.name)
    is_guess = kind is None
    if kind == "ignored":
        return Column(name, "ignored")
    if kind == "text":
        return _text_column(cells, notes)
    if kind == "category" or (is_guess and _is_categorical_type(cells)):
        return _category_column(cells, notes, verbatim=True)
    if kind == "date" or (is_guess and holds_dates(cells)):
        return _date_column(cells, conventions, notes)
    if is_guess and holds_no_numbers(cells):
        return _category_column(cells, notes)
    numbers = read_numbers(cells)
    if is_guess and _are_codes(numbers):
        return _category_column(cells, notes)
    remedy = f"Correct those cells, or read it as categories with --column '{name}=category'."
    spelling, values = infer_spelling(cells, numbers, conventions, remedy)
    return _number_column(name, values, spelling, is_guess, notes)


def column_like(earlier: Column, cells: pd.Series, conventions: Conventions, notes: list[str]) -> Column:
    """Decide how to read a column that is to be of the same kind as `earlier`. The others are `guess_column`'s."""
    if earlier.kind != "category" and not earlier.spelling.is_yes_or_no:
        return guess_column(cells, earlier.kind, conventions, notes)
    was_verbatim = len(count_levels(pd.Series(earlier.levels), verbatim=False)[0]) < len(earlier.levels)
    if not was_verbatim and _category_column(cells, []).kind == "category":
        return _category_column(cells, notes)
    return _category_column(cells, notes, verbatim=True)


def _are_codes(numbers: Numbers) -> bool:
    """Tell codes, as in "2", "4", "5more", from numbers with typos, of which there are many different ones."""
    present = numbers.by_point[~np.isnan(numbers.by_point)]
    if not numbers.unreadable.any() and len(numbers.units) <= 1:
        return bool(numbers.doubtful_suffixes().any()) and len(np.unique(present)) <= _FEW_VALUES
    n_strays = numbers.unreadable.sum()
    return bool(len(present) < _MOSTLY * (len(present) + n_strays) or len(np.unique(present)) <= _FEW_VALUES)


def infer_spelling(
    cells: pd.Series, numbers: Numbers, conventions: Conventions, remedy: str
) -> tuple[Spelling, NDArray[np.float64]]:
    """Find how a column of numbers is written.

    Args:
        cells: The column.
        numbers: What `read_numbers` made of it.
        conventions: Those of its table.
        remedy: What a message advises for a stray word or a second unit.

    Returns:
        The spelling, and the values as read with it.
    """
    is_stray = numbers.unreadable | numbers.doubtful_suffixes()
    if is_stray.any():
        raise not_numbers_error(str(cells.name), cells[is_stray], remedy)
    units = numbers.units
    if len(units) > 1:
        rows = sorted(units.values())[:2]
        raise InputError(
            f"Column {cells.name!r} mixes units, as in {cells.iloc[rows[0]]!r} and {cells.iloc[rows[1]]!r} "
            f"({describe_rows(cells.index[rows])}). {remedy}"
        )
    decimal = conventions.decimal(cells, numbers)
    values = numbers.values(decimal)
    is_fraction = not units and bool(np.nanmax(np.abs(values), initial=0) <= 1)
    if not decimal and (values[~np.isnan(values)] % 1).any():
        decimal = "."  # typed numbers, as programs write them
    return Spelling(decimal, next(iter(units), ""), is_fraction), values


def _is_categorical_type(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(cells) == "boolean"


def _left_out(name: str, reason: str, notes: list[str], keep_as: ColumnKind | None = None) -> Column:
    remedy = f" To keep it: --column '{name}={keep_as}'." if keep_as else ""
    notes.append(f"Column {name!r} is left out: {reason}.{remedy}")
    return Column(name, "ignored")


def _number_column(
    name: str, numbers: NDArray[np.float64], spelling: Spelling, is_guess: bool, notes: list[str]
) -> Column:
    present = numbers[~np.isnan(numbers)]
    if is_guess and not len(present):
        return _left_out(name, "it is empty", notes)
    if is_guess and len(present) == len(numbers):
        if present.min() == present.max():
            return _left_out(name, "it never varies", notes)
        if len(present) >= _ROWS_TO_SPOT_AN_ID and _is_row_id(name, present):
            return _left_out(name, "it numbers the rows", notes, keep_as="number")
    elif is_guess and present.min() == present.max():
        notes.append(f"Column {name!r} has one value and gaps, so all that it tells is whether it is filled.")
    are_large_and_close = len(present) and np.ptp(present) < 1e-2 * np.abs(present).min()
    return Column(name, "number", origin=float(present.min()) if are_large_and_close else 0.0, spelling=spelling)


def _is_row_id(name: str, numbers: NDArray[np.float64]) -> bool:
    if (numbers % 1).any():
        return False
    if _ID_NAME.search(name) or name == default_name(1):
        return len(np.unique(numbers)) == len(numbers)
    is_year = 1000 < numbers[0] < numbers[-1] < 2200
    return bool((np.diff(numbers) == 1).all() and not is_year)


def _date_column(cells: pd.Series, conventions: Conventions, notes: list[str]) -> Column:
    name = str(cells.name)
    dates = read_dates(cells)
    if dates.unreadable.any():
        remedy = f"Correct them, or give --column '{name}=category' or =ignored."
        raise not_dates_error(name, cells[dates.unreadable], remedy)
    order = conventions.date_order(cells, dates)
    present = dates.day_first.notna()
    varying = [part for part in PARTS if len(pd.unique(dates.part(part, order)[present])) > 1]
    if varying == ["year", "hour"] and np.ptp(dates.part("year", order)[present]) < 1 / 366:
        varying = ["hour"]  # times of one day
    if not varying:
        return _left_out(name, "it never varies", notes)
    return Column(name, "date", date_order=order, date_parts=tuple(varying))


def _category_column(cells: pd.Series, notes: list[str], verbatim: bool = False) -> Column:
    name = str(cells.name)
    counts, merged = count_levels(cells, verbatim)
    if not counts:
        return _left_out(name, "it is empty", notes)
    if not verbatim and max(counts.values()) == len(cells):
        return _left_out(name, "it never varies", notes)
    if not verbatim and counts.total() >= _ROWS_TO_SPOT_AN_ID and len(counts) > counts.total() / 2:
        n_words = np.mean(list(map(count_spoken_words, counts)))
        is_nearly_unique = len(counts) > _MOSTLY * counts.total()
        may_be_names = is_nearly_unique and n_words >= _WORDS_OF_A_NAME
        if n_words >= _WORDS_OF_FREE_TEXT or (may_be_names and _share_words(counts)):
            return _text_column(cells, notes, is_guess=True)
        if is_nearly_unique:
            return _left_out(name, "nearly every row has its own value, like an id", notes, keep_as="category")
    if merged:
        notes.append(merging_note(name, merged))
    if len(counts) > MAX_CATEGORIES:
        notes.append(f"Column {name!r} keeps its {MAX_CATEGORIES:,} commonest values of {len(counts):,}.")
    commonest = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_CATEGORIES]
    words, n_slots = find_vocabulary(cells) if len(counts) > _FEW_VALUES and _share_words(commonest) else ((), 0)
    return Column(name, "category", levels=sort_levels(commonest), words=words, word_slots=n_slots)


def _text_column(cells: pd.Series, notes: list[str], is_guess: bool = False) -> Column:
    name = str(cells.name)
    words, n_slots = find_vocabulary(cells)
    if not words and not any(distinct_texts(cells)[1]):
        return _left_out(name, "it is empty", notes)
    if not words:
        notes.append(
            f"Column {name!r} is read as text, but only by its length: no word is in several rows and not all."
        )
    elif is_guess:
        notes.append(
            f"Column {name!r} is read as text, so a model holds the words that recur in it. "
            f"To leave it out: --column '{name}=ignored'."
        )
    return Column(name, "text", words=words, word_slots=n_slots)


def _share_words(values: Collection[str]) -> bool:
    """Say whether many of the values have a word that some of the others have too, and not all."""
    words = list(map(words_of, islice(values, MAX_CATEGORIES)))
    counts = Counter(word for own in words for word in own)
    n_sharing = sum(any(1 < counts[word] < _MOSTLY * len(words) for word in own) for own in words)
    return n_sharing >= _SHARING_VALUES * len(words)
