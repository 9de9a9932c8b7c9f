"""The values of a category or a class target, and matching cells to them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import (
    NO_VALUE,
    TRUTHS,
    comparable_value,
    distinct_values,
    fold_text,
    is_gap_among_words,
    is_short_float,
    text_of,
)

_LONGEST_CODE = 2  # "a" and "A", or the genotypes "Aa" and "AA", may well differ


def count_levels(cells: pd.Series, verbatim: bool) -> tuple[Counter[str], list[list[str]]]:
    """Count a column's rows by level.

    Args:
        cells: The column.
        verbatim: Whether every text is a level of its own, and only an empty cell a gap.

    Returns:
        The counts, and each set of spellings that was taken for one level. That level has the commonest of them.
    """
    codes, values = distinct_values(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes, minlength=len(values)).tolist(), strict=True):
        text = text_of(value)
        if text and (verbatim or not is_gap_among_words(text)):
            counts[text] += count
    if verbatim:
        return counts, []
    spellings = _group_spellings(counts)
    merged = Counter({texts[0]: sum(counts[text] for text in texts) for texts in spellings})
    return merged, [texts for texts in spellings if len(texts) > 1]


def _group_spellings(counts: Counter[str]) -> list[list[str]]:
    """Group the texts that mean the same, with the commonest first."""
    is_yes_or_no = all(fold_text(text) in TRUTHS for text in counts) and any(len(text) > 1 for text in counts)
    has_words = any(len(text) > _LONGEST_CODE for text in counts)

    def meaning(text: str) -> bool | str:
        if is_yes_or_no and len(counts) > 2:
            return TRUTHS[fold_text(text)]
        return fold_text(text) if has_words else text

    groups = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        groups[meaning(text)].append(text)
    return list(groups.values())


def find_lookalikes(levels: Iterable[str]) -> tuple[str, str] | None:
    """Return two levels that differ only by a closing mark or by the width of their letters, if there are any."""
    seen: dict[str, str] = {}
    for level in levels:
        bare = unicodedata.normalize("NFKC", level).rstrip(".,;")
        if seen.setdefault(bare, level) != level:
            return seen[bare], level
    return None


def sort_levels(levels: list[str]) -> tuple[str, ...]:
    """Sort levels alphabetically, whatever their case."""
    return tuple(sorted(levels, key=lambda level: (level.casefold(), level)))


def merging_note(name: str, merged: list[list[str]]) -> str:
    """Word the note that the column `name` had several spellings of a level."""
    more = f", and {len(merged) - 1} more sets likewise" if len(merged) > 1 else ""
    spellings = " and ".join(map(repr, merged[0][:3]))
    return f"In {name!r}, {spellings} are read as one value{more}. To keep them apart: --column '{name}=category'."


def match_levels(cells: pd.Series, levels: tuple[str, ...]) -> NDArray[np.float64]:
    """Return each cell's index in `levels`: NaN if it is missing, -1 if it is new.

    Other programs turn "007" into 7 and "yes" into TRUE, so a cell with no exact match is matched by value.
    """
    exact = {level: code for code, level in enumerate(levels)}
    by_value = {comparable_value(level): code for level, code in reversed(exact.items())}
    if is_short_float(cells):  # a model of an earlier release has such levels with all their digits
        numbers = {value: code for value, code in by_value.items() if isinstance(value, float) and abs(value) < 1e38}
        by_value = {float(str(np.float32(value))): code for value, code in numbers.items()} | by_value
    # Likewise, it has those of a column of bytes as Python prints them.
    by_value = {comparable_value(level[2:-1]): code for level, code in exact.items() if level[:2] == "b'"} | by_value
    truths = {TRUTHS.get(fold_text(level)): code for level, code in exact.items()}
    if len(levels) == 2 and truths.keys() == {False, True}:
        by_value = {comparable_value(text): truths[truth] for text, truth in TRUTHS.items()} | by_value

    def find(text: str) -> float:
        if text in exact:
            return exact[text]
        return by_value.get(comparable_value(text), np.nan if text.casefold() in NO_VALUE else -1)

    codes, values = distinct_values(cells)
    return np.array([find(text_of(value)) for value in values], dtype=np.float64)[codes]
