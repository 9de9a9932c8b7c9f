"""Settling what one cell leaves open (1.234, or 01/02/2024) by the rest of its column and its file."""

from collections.abc import Callable, Iterable
from functools import cached_property

import pandas as pd

from treetune.inputs.cells import places
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.dates import Dates, holds_dates, read_dates
from treetune.inputs.parsing.numbers import Numbers, read_numbers
from treetune.inputs.tables import RawTable

_SURVEYED_ROWS = 1000
_POINT_CURRENCIES = {"$", "£"}


class Conventions:
    """Those of one table. What the user should know of a choice is added to `notes`."""

    def __init__(self, table: RawTable, notes: list[str]) -> None:
        self._table, self._notes = table, notes

    def decimal(self, cells: pd.Series, numbers: Numbers, saved: str | None = None, is_firm: bool = False) -> str:
        """The column's decimal mark, or "" if it needs none.

        `saved` is the mark that a model was trained with. If that `is_firm`, the other columns have no say.
        """
        ambiguous, given = numbers.ambiguous, self._table.dialect.decimal
        if not ambiguous.any():
            return "".join(numbers.marks) if len(numbers.marks) == 1 else ""
        if len(numbers.marks) == 1:
            return "".join(numbers.marks)
        if given:
            return given
        example = str(cells[ambiguous].iloc[0]).strip()
        has_commas = cells[ambiguous].astype(str).str.contains(",").any()
        usual = self._file_decimal if not numbers.marks else None
        if saved is not None and not numbers.marks and (chosen := saved if is_firm and saved else usual or saved):
            return chosen
        if has_commas and not numbers.marks and usual != "," and numbers.units.keys() & _POINT_CURRENCIES:
            return "."
        if numbers.marks or (usual is None and has_commas and self._table.separator != ","):
            raise InputError(
                f"Column {cells.name!r} has {example!r} ({places(cells.index[ambiguous][:1])}), which is ambiguous: "
                "its mark may be a decimal or a thousands mark. Give the decimal mark: --decimal '.' or --decimal ','."
            )
        chosen = usual or "."
        is_doubtful = has_commas or self._table.separator == ";" if usual is None else usual == "," and not has_commas
        if is_doubtful:
            value, other = numbers.values(chosen)[ambiguous][0], "." if chosen == "," else ","
            self._notes.append(
                f"In column {cells.name!r}, {example!r} is ambiguous, and is read as {value:.10g}"
                f"{', since other columns have decimal commas' if usual else ''}. If not, give --decimal '{other}'."
            )
        return chosen

    def date_order(self, cells: pd.Series, dates: Dates, saved: str = "") -> str:
        """The column's order, or "" if it needs none."""
        if len(dates.orders) == 1:
            return "".join(dates.orders)
        if not dates.ambiguous.any():
            return ""
        chosen = self._table.dialect.date_order or (None if dates.orders else saved or self._file_date_order)
        if not chosen:
            raise InputError(
                f"Column {cells.name!r} has {str(cells[dates.ambiguous].iloc[0])!r} "
                f"({places(cells.index[dates.ambiguous][:1])}), which is ambiguous: the day or the month may come "
                "first. Give --date-order dmy or --date-order mdy."
            )
        return chosen

    @cached_property
    def _file_decimal(self) -> str | None:
        def marks(cells: pd.Series) -> Iterable[str]:
            numbers = read_numbers(cells)
            return () if numbers.unreadable.mean() > 0.1 else numbers.marks

        return self._agreed(marks)

    @cached_property
    def _file_date_order(self) -> str | None:
        return self._agreed(lambda cells: read_dates(cells).orders if holds_dates(cells) else ())

    def _agreed(self, shown_by: Callable[[pd.Series], Iterable[str]]) -> str | None:
        rows = self._table.cells.iloc[:: max(1, len(self._table.cells) // _SURVEYED_ROWS)]
        shown = {convention for _, cells in rows.items() for convention in shown_by(cells)}
        return shown.pop() if len(shown) == 1 else None
