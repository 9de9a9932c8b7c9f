"""Predictions as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from typing import TextIO

import pandas as pd

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(frame: pd.DataFrame, file: TextIO, n_kept: int = 0, with_header: bool = True) -> None:
    """Write `frame` to `file`, with an apostrophe before any text that a spreadsheet would run as a formula.

    The first `n_kept` columns are the user's own, and stay as they were typed.
    """
    text_columns = [name for name in frame.columns[n_kept:] if not pd.api.types.is_numeric_dtype(frame[name])]
    defused = frame.assign(**{name: frame[name].map(_defuse) for name in text_columns})
    defused.to_csv(file, index=False, header=with_header, lineterminator="\n")


def write_csv_parts(parts: Iterable[pd.DataFrame], file: TextIO, n_kept: int) -> None:
    """Write one frame after another as `write_csv` does, under one header."""
    for number, part in enumerate(parts):
        write_csv(part, file, n_kept, with_header=number == 0)


def _defuse(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
