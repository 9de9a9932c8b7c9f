"""How one input column is read, and the guess at which way is right."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_numbers, as_texts, match_levels
from treetune.inputs.errors import InputError
from treetune.inputs.tables import places

ColumnKind = Literal["number", "category", "ignored"]

MAX_CATEGORIES = 10_000
_FLOAT32_LIMIT = 1e30
_MOSTLY = 0.9
_FEW_VALUES = 20
_ROWS_TO_SPOT_AN_ID = 30
_DIGITS = "([0-9]{1,3}([.,' \u202f][0-9]{3})+|[0-9]+)([.,][0-9]+)?"
_DECORATED_NUMBER = f"[-+(]?[$€£¥]? ?[-+]?{_DIGITS} ?[%$€£¥]?[)]?"


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()
    origin: float = 0.0
    """Subtracted in double precision, so that large close values such as timestamps stay apart as float32."""

    def encode(self, cells: pd.Series) -> NDArray[np.float64]:
        """Numbers, or codes of categories with -1 for a new one. NaN is missing."""
        if self.kind == "category":
            return match_levels(cells, self.levels)
        numbers, unreadable = as_numbers(cells)
        if unreadable.any():
            raise not_numbers(self.name, cells[unreadable], "Correct those cells or empty them.")
        return np.clip(numbers - self.origin, -_FLOAT32_LIMIT, _FLOAT32_LIMIT)


def not_numbers(name: str, strays: pd.Series, remedy: str) -> InputError:
    return InputError(
        f"Column {name!r} should hold numbers, but has {str(strays.iloc[0])!r} ({places(strays.index)}). {remedy}"
    )


def infer_column(name: str, cells: pd.Series, kind: ColumnKind | None) -> tuple[Column, str | None]:
    """The column as `kind`, or as it looks if that is None, and a warning for the user if one is due."""
    if kind == "ignored":
        return Column(name, "ignored"), None
    if kind == "category" or (kind is None and _is_categorical_type(cells)):
        return _category(name, cells, guessed=False)
    numbers, unreadable = as_numbers(cells)
    if kind == "number" or not unreadable.any():
        return _number(name, numbers, guessed=kind is None)
    n_numbers = np.isfinite(numbers).sum()
    if n_numbers >= _MOSTLY * (n_numbers + unreadable.sum()) and len(np.unique(numbers)) > _FEW_VALUES:
        remedy = f"Correct those cells, or read it as categories with --column '{name}=category'."
        raise not_numbers(name, cells[unreadable], remedy)
    strays = as_texts(cells[unreadable])
    if strays.nunique() > _FEW_VALUES and strays.str.fullmatch(_DECORATED_NUMBER).all():
        raise InputError(
            f"Column {name!r} holds numbers in a spelling that is ambiguous, such as {strays.iloc[0]!r}. Write them "
            f"plainly, as in 1234.5, or read them as categories with --column '{name}=category'."
        )
    return _category(name, cells, guessed=True)


def _is_categorical_type(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(cells) == "boolean"


def _left_out(name: str, reason: str, keep_as: ColumnKind | None = None) -> tuple[Column, str]:
    remedy = f" To keep it: --column '{name}={keep_as}'." if keep_as else ""
    return Column(name, "ignored"), f"Column {name!r} is left out: {reason}.{remedy}"


def _number(name: str, numbers: NDArray[np.float64], guessed: bool) -> tuple[Column, str | None]:
    present = numbers[~np.isnan(numbers)]
    if guessed and not len(present):
        return _left_out(name, "it is empty")
    if guessed and len(present) == len(numbers):
        if present.min() == present.max():
            return _left_out(name, "it never varies")
        if len(present) >= _ROWS_TO_SPOT_AN_ID and (np.diff(present) == 1).all():
            return _left_out(name, "it counts the rows", keep_as="number")
    crowded = len(present) and np.ptp(present) < 1e-2 * np.abs(present).min()
    return Column(name, "number", origin=float(present.min()) if crowded else 0.0), None


def _category(name: str, cells: pd.Series, guessed: bool) -> tuple[Column, str | None]:
    texts = as_texts(cells)
    counts = texts[texts != ""].value_counts()
    if counts.empty:
        return _left_out(name, "it is empty")
    if guessed and counts.iloc[0] == len(cells):
        return _left_out(name, "it never varies")
    if guessed and counts.sum() >= _ROWS_TO_SPOT_AN_ID and len(counts) > _MOSTLY * counts.sum():
        return _left_out(name, "nearly every row has its own value, like an id", keep_as="category")
    column = Column(name, "category", levels=tuple(sorted(counts.index[:MAX_CATEGORIES])))
    if len(counts) > MAX_CATEGORIES:
        return column, f"Column {name!r} keeps its {MAX_CATEGORIES:,} commonest values of {len(counts):,}."
    return column, None
