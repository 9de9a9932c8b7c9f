"""Settling what one cell leaves open (1.234, or 01/02/2024) by the rest of its column and its file."""

from collections.abc import Callable, Iterable
from functools import cached_property

import pandas as pd

from treetune.inputs.cells import describe_rows
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.dates import Dates, holds_dates, read_dates
from treetune.inputs.parsing.numbers import Numbers, read_numbers
from treetune.inputs.tables import RawTable

_SURVEYED_ROWS = 1000
_POINT_CURRENCIES = {"$", "£"}


class Conventions:
    """The decimal marks and date orders of one table. What the user should know of a choice is added to `notes`."""

    def __init__(self, table: RawTable, notes: list[str]) -> None:
        self._table = table
        self.notes = notes
        self.takes_strays_for_gaps = table.dialect.strays_as_gaps

    def decimal(
        self, cells: pd.Series, numbers: Numbers, saved: str | None = None, trust_saved_mark: bool = False
    ) -> str:
        """Choose a column's decimal mark, or "" if it needs none.

        Args:
            cells: The column.
            numbers: What `read_numbers` made of it.
            saved: The mark that a model was trained with, if this is new data.
            trust_saved_mark: Whether `saved` goes before the mark of the file's other columns.

        Raises:
            InputError: Nothing settles a cell that could have either mark.
        """
        if len(numbers.marks) == 1:
            return next(iter(numbers.marks))
        if not numbers.ambiguous.any():
            return ""
        if self._table.dialect.decimal:
            return self._table.dialect.decimal
        marks = numbers.marks or self._shown_in_other_parts(cells, lambda part: read_numbers(part).marks)
        if len(marks) == 1:
            return next(iter(marks))
        if marks:  # the column has both
            raise _ambiguous_number_error(cells[numbers.ambiguous])
        if saved and (trust_saved_mark or not self._file_decimal):
            return saved
        if saved is not None and self._file_decimal:
            return self._file_decimal
        return self._guess_decimal(cells, numbers)

    def _guess_decimal(self, cells: pd.Series, numbers: Numbers) -> str:
        """Choose by the currency, the file's other columns and its separator, with a note if that is doubtful."""
        ambiguous = cells[numbers.ambiguous]
        has_commas = ambiguous.astype(str).str.contains(",").any()
        usual = self._file_decimal
        if has_commas and usual != "," and numbers.units.keys() & _POINT_CURRENCIES:
            return "."
        if usual is None:
            if has_commas and self._table.separator != ",":
                raise _ambiguous_number_error(ambiguous)
            if has_commas or self._table.separator == ";":
                self._note_guess(cells, numbers, ".")
            return "."
        if usual == "," and not has_commas:
            self._note_guess(cells, numbers, ",")
        return usual

    def _note_guess(self, cells: pd.Series, numbers: Numbers, mark: str) -> None:
        example = str(cells[numbers.ambiguous].iloc[0]).strip()
        value = numbers.values(mark)[numbers.ambiguous][0]
        reason = ", since other columns have decimal commas" if mark == "," else ""
        other = "." if mark == "," else ","
        self.notes.append(
            f"In column {cells.name!r}, {example!r} is ambiguous, and is read as {value:.10g}{reason}. "
            f"If not, give --decimal '{other}'."
        )

    def date_order(self, cells: pd.Series, dates: Dates, saved: str = "") -> str:
        """Choose a column's order of day and month, or "" if it needs none.

        Args:
            cells: The column.
            dates: What `read_dates` made of it.
            saved: The order that a model was trained with.

        Raises:
            InputError: Nothing settles a cell that could have either order.
        """
        if len(dates.orders) == 1:
            return next(iter(dates.orders))
        if not dates.ambiguous.any():
            return ""
        chosen: str | None = self._table.dialect.date_order
        if not chosen and not dates.orders:
            orders = self._shown_in_other_parts(cells, lambda part: read_dates(part).orders)
            if len(orders) == 1:
                return next(iter(orders))
            chosen = None if orders else saved or self._file_date_order
        if not chosen:
            raise InputError(
                f"Column {cells.name!r} has {str(cells[dates.ambiguous].iloc[0])!r} "
                f"({describe_rows(cells.index[dates.ambiguous][:1])}), which is ambiguous: the day or the month may "
                "come first. Give --date-order dmy or --date-order mdy."
            )
        return chosen

    def _shown_in_other_parts(self, cells: pd.Series, shown_by: Callable[[pd.Series], Iterable[str]]) -> frozenset[str]:
        other_parts = self._table.other_parts
        return other_parts.shown(str(cells.name), shown_by) if other_parts else frozenset()

    @cached_property
    def _file_decimal(self) -> str | None:
        return self._agreed(_decimal_marks_shown)

    @cached_property
    def _file_date_order(self) -> str | None:
        return self._agreed(_date_orders_shown)

    def _agreed(self, shown_by: Callable[[pd.Series], Iterable[str]]) -> str | None:
        """Return the convention that the table's columns show, if they show just one."""
        rows = self._table.cells.iloc[:: max(1, len(self._table.cells) // _SURVEYED_ROWS)]
        shown = {convention for _, cells in rows.items() for convention in shown_by(cells)}
        return shown.pop() if len(shown) == 1 else None


def _decimal_marks_shown(cells: pd.Series) -> Iterable[str]:
    numbers = read_numbers(cells)
    return () if numbers.unreadable.mean() > 0.1 else numbers.marks


def _date_orders_shown(cells: pd.Series) -> Iterable[str]:
    return read_dates(cells).orders if holds_dates(cells) else ()


def _ambiguous_number_error(cells: pd.Series) -> InputError:
    example = str(cells.iloc[0]).strip()
    return InputError(
        f"Column {cells.name!r} has {example!r} ({describe_rows(cells.index[:1])}), which is ambiguous: "
        "its mark may be a decimal or a thousands mark. Give the decimal mark: --decimal '.' or --decimal ','."
    )
