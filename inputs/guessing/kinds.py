"""Whether a column is a number, a date, a category or a text, or is left out."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.columns import Column, ColumnKind, Spelling
from treetune.inputs.files.grid import default_name
from treetune.inputs.frames.conversion import holds_containers
from treetune.inputs.guessing.spellings import (
    FEW_VALUES,
    MOSTLY,
    are_codes,
    exponent_for,
    infer_spelling,
    padded_code,
    read_in_its_units,
)
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import PARTS, count_dates, read_dates
from treetune.inputs.parsing.levels import count_levels, find_lookalikes, merging_note, sort_levels
from treetune.inputs.parsing.numbers import read_numbers
from treetune.inputs.parsing.strays import find_strays, strays_error, usual_unit
from treetune.inputs.parsing.words import count_spoken_words, distinct_texts, find_vocabulary, words_of

MAX_CATEGORIES = 10_000
_JUDGED_LEVELS = 300
_SIZED_ROWS = 10_000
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
    if kind == "category" or (is_guess and isinstance(cells.dtype, pd.CategoricalDtype)):
        return _category_column(cells, notes, verbatim=True)
    if holds_containers(cells):
        return _left_out(name, "its cells are lists, records or binary data", notes, keep_as="text")
    if is_guess and pd.api.types.infer_dtype(cells) == "boolean":
        return _category_column(cells, notes)
    forgives = not is_guess or conventions.takes_strays_for_gaps
    n_dates, n_others = count_dates(cells) if is_guess else (0, 0)
    if kind == "date" or n_dates > (1 if forgives else 9) * n_others:
        return _date_column(cells, conventions, forgives, notes)
    reading = read_in_its_units(cells, is_guess)
    forgives |= bool(reading and reading.quantity)  # many amounts such as 19M and 800k are no codes
    if is_guess and (reading is None or are_codes(reading.numbers, forgives)):
        return _with_doubts(_category_column(cells, notes), cells, n_dates / max(n_dates + n_others, 1), notes)
    if is_guess and (padded := padded_code(cells)):
        notes.append(f"Column {name!r} is taken for codes, as {padded!r} has a leading zero. {_remedy(name, 'number')}")
        return _category_column(cells, notes)
    assert reading is not None
    remedy = f"{_gaps_remedy(name, 'number')} Or correct those cells, or give --column '{name}=category'."
    spelling, values = infer_spelling(cells, reading, conventions, remedy, forgives)
    return _number_column(name, values, spelling, is_guess, notes)


def column_like(earlier: Column, cells: pd.Series, conventions: Conventions, notes: list[str]) -> Column:
    """Decide how to read a column that is to be of the same kind as `earlier`. The others are `guess_column`'s."""
    if earlier.kind != "category" and not earlier.spelling.is_yes_or_no:
        return guess_column(cells, earlier.kind, conventions, notes)
    was_verbatim = len(count_levels(pd.Series(earlier.levels), verbatim=False)[0]) < len(earlier.levels)
    if not was_verbatim and _category_column(cells, []).kind == "category":
        return _category_column(cells, notes)
    return _category_column(cells, notes, verbatim=True)


def _remedy(name: str, kind: ColumnKind) -> str:
    return f"If it holds {kind}s, give --column '{name}={kind}'."


def _gaps_remedy(name: str, kind: ColumnKind) -> str:
    return f"To read all such cells as gaps, give --column '{name}={kind}'; or name one as --missing."


def _with_doubts(column: Column, cells: pd.Series, share_of_dates: float, notes: list[str]) -> Column:
    """Note it if a column that is read as categories may be dates or numbers, with placeholders or in an odd form."""
    if column.kind != "category":
        return column
    name = column.name
    levels = pd.Series(column.levels[:: max(1, len(column.levels) // _JUDGED_LEVELS)], dtype=str)
    has_digits = levels.str.contains(r"\d").to_numpy()
    if not has_digits.any():
        return column
    numbers = read_numbers(levels)
    is_word = find_strays(numbers, usual_unit(numbers))
    n_numbers = int((~is_word & has_digits).sum())
    n_dates, n_no_dates = count_dates(levels)
    kind: ColumnKind = "number"
    if n_dates > 1 and (n_dates >= n_no_dates or share_of_dates >= 0.5):
        kind = "date"
        found = f"dates and also {levels[read_dates(levels).unreadable].iloc[0]!r}" if n_no_dates else "dates"
    elif is_word.any() and n_numbers > 1 and (n_numbers >= is_word.sum() or _are_mostly_numbers(cells)):
        found = f"numbers and also {levels[is_word].iloc[0]!r}"
    elif len(levels) > FEW_VALUES and levels.str.match(r"[-+<>~$€£ ]*\d").mean() > MOSTLY:
        found = f"values such as {levels.iloc[len(levels) // 2]!r}, which are no numbers that can be read"
        notes.append(f"Column {name!r} has {found}. It is read as categories. If they are amounts, write them plainly.")
        return column
    else:
        return column
    notes.append(f"Column {name!r} has {found}, and is read as categories. {_remedy(name, kind)} Words are then gaps.")
    return column


def _are_mostly_numbers(cells: pd.Series) -> bool:
    numbers = read_numbers(cells.iloc[:: max(1, len(cells) // _JUDGED_LEVELS)])
    return bool(np.isfinite(numbers.by_point).sum() >= numbers.unreadable.sum())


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
    sizes = np.sort(np.abs(present[present != 0][:: max(1, len(present) // _SIZED_ROWS)]))
    exponent = exponent_for(float(sizes[len(sizes) // 2]) if len(sizes) else 1.0)
    if exponent:
        spelling = replace(spelling, exponent=exponent)
        present = present / spelling.scale
    are_large_and_close = len(present) and np.ptp(present) < 1e-2 * np.abs(present).min()
    return Column(name, "number", origin=float(present.min()) if are_large_and_close else 0.0, spelling=spelling)


def _is_row_id(name: str, numbers: NDArray[np.float64]) -> bool:
    if (numbers % 1).any():
        return False
    if _ID_NAME.search(name) or name == default_name(1):
        return len(np.unique(numbers)) == len(numbers)
    is_year = 1000 < numbers[0] < numbers[-1] < 2200
    return bool((np.diff(numbers) == 1).all() and not is_year)


def _date_column(cells: pd.Series, conventions: Conventions, forgives: bool, notes: list[str]) -> Column:
    name = str(cells.name)
    dates = read_dates(cells)
    has_strays = bool(dates.unreadable.any())
    if has_strays and not (forgives and dates.day_first.notna().any()):
        remedy = f"Correct them, or give --column '{name}=category' or =ignored."
        raise strays_error(
            cells[dates.unreadable], "dates", remedy if forgives else f"{_gaps_remedy(name, 'date')} {remedy}"
        )
    order = conventions.date_order(cells, dates)
    present = dates.day_first.notna()
    varying = [part for part in PARTS if len(pd.unique(dates.part(part, order, "")[present])) > 1]
    if varying == ["year", "hour"] and np.ptp(dates.part("year", order, "")[present]) < 1 / 366:
        varying = ["hour"]  # times of one day
    if not varying:
        return _left_out(name, "it never varies", notes)
    spelling = Spelling(has_strays=has_strays)
    return Column(name, "date", spelling=spelling, date_order=order, date_parts=tuple(varying), zone=dates.zone)


def _category_column(cells: pd.Series, notes: list[str], verbatim: bool = False) -> Column:
    name = str(cells.name)
    counts, merged = count_levels(cells, verbatim)
    if not counts:
        return _left_out(name, "it is empty", notes)
    if not verbatim and max(counts.values()) == len(cells):
        return _left_out(name, "it never varies", notes)
    if not verbatim and counts.total() >= _ROWS_TO_SPOT_AN_ID and len(counts) > counts.total() / 2:
        n_words = np.mean(list(map(count_spoken_words, counts)))
        is_nearly_unique = len(counts) > MOSTLY * counts.total()
        may_be_names = is_nearly_unique and n_words >= _WORDS_OF_A_NAME
        if n_words >= _WORDS_OF_FREE_TEXT or (may_be_names and _share_words(counts)):
            return _text_column(cells, notes, is_guess=True)
        if is_nearly_unique:
            return _left_out(name, "nearly every row has its own value, like an id", notes, keep_as="category")
    if merged:
        notes.append(merging_note(name, merged))
    if not verbatim and (pair := find_lookalikes(counts)):
        notes.append(f"In {name!r}, {pair[0]!r} and {pair[1]!r} are read as two values. If they are one, correct them.")
    if len(counts) > MAX_CATEGORIES:
        notes.append(f"Column {name!r} keeps its {MAX_CATEGORIES:,} commonest values of {len(counts):,}.")
    commonest = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_CATEGORIES]
    words, n_slots = find_vocabulary(cells) if len(counts) > FEW_VALUES and _share_words(commonest) else ((), 0)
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
    n_sharing = sum(any(1 < counts[word] < MOSTLY * len(words) for word in own) for own in words)
    return n_sharing >= _SHARING_VALUES * len(words)
