"""The values of a category or a class target, and matching cells to them."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, TRUTHS, distinct_values, folded, is_gap_among_words, text_of, value_of

_LONGEST_CODE = 2  # "a" and "A", or the genotypes "Aa" and "AA", may well differ


def count_levels(cells: pd.Series, verbatim: bool) -> tuple[Counter[str], list[list[str]]]:
    """Rows by level, and the spellings that were taken for one level. That level has the commonest of them."""
    codes, values = distinct_values(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes, minlength=len(values)).tolist(), strict=True):
        if (text := text_of(value)) and (verbatim or not is_gap_among_words(text)):
            counts[text] += count
    if verbatim:
        return counts, []
    is_yes_or_no = all(folded(text) in TRUTHS for text in counts) and any(len(text) > 1 for text in counts)
    has_words = any(len(text) > _LONGEST_CODE for text in counts)
    spellings = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        key = TRUTHS[folded(text)] if is_yes_or_no and len(counts) > 2 else folded(text) if has_words else text
        spellings[key].append(text)
    merged = Counter({texts[0]: sum(counts[text] for text in texts) for texts in spellings.values()})
    return merged, [texts for texts in spellings.values() if len(texts) > 1]


def in_order(levels: list[str]) -> tuple[str, ...]:
    return tuple(sorted(levels, key=lambda level: (level.casefold(), level)))


def merging_note(name: str, merged: list[list[str]]) -> str:
    more = f", and {len(merged) - 1} more sets likewise" if len(merged) > 1 else ""
    spellings = " and ".join(map(repr, merged[0][:3]))
    return f"In {name!r}, {spellings} are read as one value{more}. To keep them apart: --column '{name}=category'."


def match_levels(cells: pd.Series, levels: tuple[str, ...]) -> NDArray[np.float64]:
    """Each cell's index in `levels`: NaN if it is missing, -1 if it is new.

    Other programs turn "007" into 7 and "yes" into TRUE, so a cell with no exact match is matched by value.
    """
    exact = {level: code for code, level in enumerate(levels)}
    by_value = {value_of(level): code for level, code in reversed(exact.items())}
    truths = {TRUTHS.get(folded(level)): code for level, code in exact.items()}
    if len(levels) == 2 and truths.keys() == {False, True}:
        by_value = {value_of(text): truths[truth] for text, truth in TRUTHS.items()} | by_value

    def find(text: str) -> float:
        if text in exact:
            return exact[text]
        return by_value.get(value_of(text), np.nan if text.casefold() in NO_VALUE else -1)

    codes, values = distinct_values(cells)
    return np.array([find(text_of(value)) for value in values], dtype=np.float64)[codes]
