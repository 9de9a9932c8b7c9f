"""How one column is read. It is saved with a model, and reads new data alike whatever that file's dialect."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import TRUTHS, as_texts, places
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import YEAR_ORIGIN, read_dates
from treetune.inputs.parsing.levels import match_levels
from treetune.inputs.parsing.numbers import read_numbers

ColumnKind = Literal["number", "category", "date", "ignored"]

_FLOAT32_LIMIT = 1e30


@dataclass(frozen=True)
class Spelling:
    """How a column of numbers was written in training."""

    decimal: str = ""
    unit: str = ""
    is_fraction: bool = False
    """Whether all were within ±1, so that 12% in new data means 0.12."""

    def read(self, cells: pd.Series, conventions: Conventions, is_firm: bool, remedy: str) -> NDArray[np.float64]:
        numbers = read_numbers(cells)
        values = numbers.values(conventions.decimal(cells, numbers, self.decimal, is_firm))
        if numbers.unreadable.any():
            truths = as_texts(cells).str.casefold().map(TRUTHS).to_numpy(np.float64, na_value=np.nan)
            if (strays := numbers.unreadable & np.isnan(truths)).any() or np.nanmax(np.abs(values), initial=0) > 1:
                raise not_numbers(str(cells.name), cells[strays if strays.any() else numbers.unreadable], remedy)
            values = np.where(numbers.unreadable, truths, values)
        units = numbers.units
        if odd := [row for unit, row in units.items() if unit != (self.unit or next(iter(units)))]:
            raise InputError(
                f"Column {cells.name!r} is in {self.unit or 'one unit'}, but has {str(cells.iloc[odd[0]])!r} "
                f"({places(cells.index[odd[:1]])}). Write all its numbers in one unit."
            )
        if not self.unit and (doubtful := numbers.doubtful_suffixes(shortest=2)).any():
            raise not_numbers(str(cells.name), cells[doubtful], remedy)
        if self.is_fraction and "%" in units and numbers.has_unit is not None:
            return np.where(numbers.has_unit, values / 100, values)
        return values


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()
    origin: float = 0.0
    """Subtracted in double precision, so that large close values such as timestamps stay apart as float32."""
    spelling: Spelling = Spelling()
    date_order: str = ""
    date_parts: tuple[str, ...] = ()

    @property
    def reading(self) -> str:
        """What was found out about it, in words."""
        said = [f"{len(self.levels):,} values"] if self.levels else []
        said += [f"in {self.spelling.unit}"] if self.spelling.unit else []
        said += ["decimal comma"] if self.spelling.decimal == "," else []
        said += [{"dmy": "day first", "mdy": "month first"}[self.date_order]] if self.date_order else []
        return ", ".join([*said, *([f"as {'/'.join(self.date_parts)}"] if self.date_parts else [])])

    @property
    def features(self) -> list["Column"]:
        """What it becomes in the input matrix."""
        if self.kind == "date":
            return [Column(f"{self.name} ({p})", "number", origin=YEAR_ORIGIN * (p == "year")) for p in self.date_parts]
        return [] if self.kind == "ignored" else [self]

    def encode(self, cells: pd.Series, conventions: Conventions, is_firm: bool) -> list[NDArray[np.float64]]:
        """For each of `features`: numbers, or codes of categories with -1 for a new one. NaN is missing."""
        if self.kind == "category":
            return [match_levels(cells, self.levels)]
        if self.kind == "number":
            numbers = self.spelling.read(cells, conventions, is_firm, "Correct those cells or empty them.")
            return [np.clip(numbers - self.origin, -_FLOAT32_LIMIT, _FLOAT32_LIMIT)]
        dates = read_dates(cells)
        if dates.unreadable.any():
            raise not_dates(self.name, cells[dates.unreadable], "Write them as in 2024-12-31, or empty them.")
        order = conventions.date_order(cells, dates, self.date_order)
        parts = zip(self.date_parts, self.features, strict=True)
        return [dates.part(part, order) - feature.origin for part, feature in parts]


def not_numbers(name: str, strays: pd.Series, remedy: str) -> InputError:
    return _strays(name, "numbers", strays, f"{remedy} If it stands for a gap, give it as --missing.")


def not_dates(name: str, strays: pd.Series, remedy: str) -> InputError:
    return _strays(name, "dates", strays, remedy)


def _strays(name: str, what: str, strays: pd.Series, remedy: str) -> InputError:
    found = f"{str(strays.iloc[0])[:60]!r} ({places(strays.index)})"
    return InputError(f"Column {name!r} should hold {what}, but has {found}. {remedy}")
