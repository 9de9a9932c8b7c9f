"""A cell as text, whether it came so from a file or as a typed value from a frame."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.errors import listing

_PADDING = " \t\n\r\u200b\ufeff"
_ODD_SPACES = str.maketrans("\u00a0\u202f\u2009", "   ")
# Among words only these mean a gap. "None", "NA" and "-" may be real categories.
_NO_WORD = {"", "?", "n/a", "#n/a", "nan", "<na>", "\\n", "#value!", "#div/0!", "#ref!", "#num!", "#null!"}
NO_VALUE = _NO_WORD | {"-", "--", "\u2013", "\u2014", ".", "..", "na", "n.a.", "null", "none", "nil", "missing", "nat"}
TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "t", "1"], True),
    **dict.fromkeys(["false", "no", "n", "f", "0"], False),
}


def places(rows: pd.Index) -> str:
    """Where rows of a table stood, such as "lines 4, 9"."""
    return f"{rows.name or 'row'}{'s' if len(rows) > 1 else ''} {listing(rows.tolist(), 5)}"


def text_of(value: object) -> str:
    # A gap turns a frame's integers into floats; 3.0 must still be the category "3".
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value)
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_ODD_SPACES)).strip(_PADDING)


def folded(text: str) -> str:
    """The same for texts that differ only in letter case and spacing."""
    return " ".join(text_of(text).casefold().split())


def distinct_values(cells: pd.Series) -> tuple[NDArray[np.intp], list[object]]:
    """Each cell's index into the distinct values, the last of which is "" for a gap."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # lists and dictionaries cannot be hashed
        codes, values = pd.factorize(cells.map(str, na_action="ignore"))
    return np.where(codes < 0, len(values), codes), [*values.tolist(), ""]


def as_texts(cells: pd.Series) -> pd.Series:
    codes, values = distinct_values(cells)
    return pd.Series(list(map(text_of, values)), dtype=str).take(codes).set_axis(cells.index)


def is_gap_among_words(text: str) -> bool:
    return text == "NULL" or text.casefold() in _NO_WORD


def without_declared_gaps(cells: pd.Series, missing: Sequence[str]) -> pd.Series:
    """A gap that is a number is matched by value, so -200 also stands for -200.0 and -200,0."""
    if not missing:
        return cells
    declared = {value_of(text) for text in missing}
    codes, values = distinct_values(cells)
    is_gap = np.array([value_of(text_of(value)) in declared for value in values])[codes]
    return cells.mask(is_gap) if is_gap.any() else cells


def value_of(text: str) -> float | str:
    """What stays the same when another program reads a cell and writes it again."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return folded(text)
    return folded(text) if np.isnan(number) else number
