"""A cell as text, whether it came so from a file or as a typed value from a frame."""

import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.errors import listing

TEXT = pd.StringDtype("pyarrow", np.nan)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_PADDING = " \t\n\r\u200b\ufeff"
_ODD_SPACES = str.maketrans("\u00a0\u202f\u2009", "   ")
# Among words only these mean a gap. "None", "NA" and "-" may be real categories.
GAPS_AMONG_WORDS = {"", "?", "n/a", "#n/a", "nan", "<na>", "\\n", "#value!", "#div/0!", "#ref!", "#num!", "#null!"}
NO_VALUE = GAPS_AMONG_WORDS | {
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "..",
    "na",
    "n.a.",
    "null",
    "none",
    "nil",
    "missing",
    "nat",
}
TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "t", "1"], True),
    **dict.fromkeys(["false", "no", "n", "f", "0"], False),
}


def describe_rows(rows: pd.Index) -> str:
    """Say where rows of a table stood, as in "lines 4, 9"."""
    plural = "s" if len(rows) > 1 else ""
    return f"{rows.name or 'row'}{plural} {listing(rows.tolist(), 5)}"


def text_of(value: object) -> str:
    """Return a cell as text, without padding and in one Unicode form."""
    # A gap turns a frame's integers into floats; 3.0 must still be the category "3".
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_ODD_SPACES)
    return text.strip(_PADDING)


def fold_text(text: str) -> str:
    """Return what texts share that differ only in letter case and spacing."""
    return " ".join(text_of(text).casefold().split())


def distinct_values(cells: pd.Series) -> tuple[NDArray[np.intp], list[object]]:
    """Return each cell's index into the distinct values, and those values. The last is "", for a gap."""
    try:
        codes, values = pd.factorize(cells.to_numpy() if cells.dtype == np.float16 else cells)
    except TypeError:  # lists and dictionaries cannot be hashed
        codes, values = pd.factorize(cells.map(str, na_action="ignore"))
    if is_short_float(cells):  # in double precision, its 0.1 would be 0.10000000149
        values = np.asarray(values, dtype=f"f{cells.dtype.itemsize}").astype(str).astype(np.float64)
    return np.where(codes < 0, len(values), codes), [*values.tolist(), ""]


def is_short_float(cells: pd.Series) -> bool:
    """Tell whether a frame's column holds floats of 32 bits or fewer."""
    return bool(cells.dtype.kind == "f" and cells.dtype.itemsize < 8)


def as_texts(cells: pd.Series) -> pd.Series:
    """Return every cell as text, with "" for a gap."""
    codes, values = distinct_values(cells)
    return pd.Series(list(map(text_of, values)), dtype=str).take(codes).set_axis(cells.index)


def is_gap_among_words(text: str) -> bool:
    """Tell whether `text` means a gap even in a column of categories."""
    return text == "NULL" or text.casefold() in GAPS_AMONG_WORDS


def comparable_value(text: str, decimal: str = ".") -> float | str:
    """Return what stays the same when another program reads a cell and writes it again.

    Either mark is taken for a decimal one, unless it groups thousands and is not `decimal`.
    """
    grouped = _THOUSANDS.fullmatch(text)
    try:
        number = float(text.replace(grouped[1], "") if grouped and grouped[1] != decimal else text.replace(",", "."))
    except ValueError:
        return fold_text(text)
    return fold_text(text) if np.isnan(number) else number
