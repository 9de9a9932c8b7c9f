"""What a cell means, whether it came as text from a file or as a typed value from a frame."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_NO_BREAK_SPACE = "\u00a0"
# Only where a number is expected: in a column of words, "None" or "NA" may be a real category.
_NO_NUMBER = ["", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "missing", "\\n"]


def distinct_texts(cells: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """Each cell's index into the distinct values, and those values as trimmed text ("" if missing)."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # lists and dictionaries cannot be hashed
        codes, values = pd.factorize(cells.map(str, na_action="ignore"))
    if isinstance(values.dtype, pd.StringDtype):
        texts = values.str.replace(_NO_BREAK_SPACE, " ").str.strip().tolist()
    else:
        texts = [text_of(value) for value in values]
    return np.where(codes < 0, len(texts), codes), pd.Series([*texts, ""], dtype=str)


def as_texts(cells: pd.Series) -> pd.Series:
    codes, texts = distinct_texts(cells)
    return texts.take(codes).set_axis(cells.index)


def text_of(value: object) -> str:
    # A gap turns a frame's integers into floats; 3.0 must still be the category "3".
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).replace(_NO_BREAK_SPACE, " ").strip()


def as_numbers(cells: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The cells as floats, NaN where missing or infinite, and a mask of the cells that are no number."""
    if pd.api.types.is_numeric_dtype(cells.dtype):
        numbers = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        unreadable = np.zeros(len(cells), dtype=bool)
    else:
        codes, texts = distinct_texts(cells)
        parsed = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        numbers = parsed[codes]
        unreadable = (np.isnan(parsed) & ~texts.str.lower().isin(_NO_NUMBER).to_numpy())[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan), unreadable


def match_levels(cells: pd.Series, levels: tuple[str, ...]) -> NDArray[np.float64]:
    """Each cell's index in `levels`: NaN if it is missing, -1 if it is new.

    Other readers turn "007" into 7 and "true" into True, so a cell with no exact match is matched by value.
    """
    codes, texts = distinct_texts(cells)
    exact = {level: code for code, level in enumerate(levels)}
    by_value = {_value_of(level): code for level, code in reversed(exact.items())}
    found = [exact[text] if text in exact else by_value.get(_value_of(text), -1) if text else np.nan for text in texts]
    return np.array(found, dtype=np.float64)[codes]


def _value_of(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.casefold()
