"""Predictions as CSV that is safe to open in a spreadsheet."""

import re
from typing import TextIO

import pandas as pd

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    """Write `frame` to `file`, with an apostrophe before any text that a spreadsheet would run as a formula."""
    text_columns = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    defused = frame.assign(**{name: frame[name].map(_defuse) for name in text_columns})
    defused.to_csv(file, index=False, lineterminator="\n")


def _defuse(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
