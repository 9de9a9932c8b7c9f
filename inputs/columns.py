"""How one column is read. It is saved with a model, and reads new data alike whatever that file's dialect."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import TRUTHS, as_texts, describe_rows
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import SEVERAL_OFFSETS, UTC, YEAR_ORIGIN, read_dates
from treetune.inputs.parsing.levels import match_levels
from treetune.inputs.parsing.numbers import Numbers, read_numbers
from treetune.inputs.parsing.quantities import MULTIPLE
from treetune.inputs.parsing.strays import find_strays, strays_error, without_strays
from treetune.inputs.parsing.words import match_words, text_lengths

ColumnKind = Literal["number", "category", "date", "text", "ignored"]

FLOAT32_LIMIT = 1e30
_AS_GAPS = "give --strays-as-gaps to read them as gaps. One that stands for a gap can be given as --missing."


@dataclass(frozen=True)
class Spelling:
    """How a column of numbers was written in training."""

    decimal: str = ""
    unit: str = ""
    is_fraction: bool = False
    """Whether all were within ±1, so that 12% in new data means 0.12."""
    is_yes_or_no: bool = False
    """Whether they were the words of `TRUTHS`, which stand for 1 and 0."""
    quantity: str = ""
    """The kind of quantity, if its cells were in several units, which are all converted to `unit`."""
    has_strays: bool = False
    """Whether stray words were read as gaps, as they then are in new data. A column of dates has this too."""
    exponent: int = 0
    """Numbers that are too large or too small for 32 bits are counted in units of this power of ten."""

    def read(
        self, cells: pd.Series, conventions: Conventions, remedy: str, trust_saved_mark: bool = False
    ) -> NDArray[np.float64]:
        """Read a column of numbers, with NaN for a gap.

        Args:
            cells: The column.
            conventions: Those of its table.
            remedy: What a message advises for a cell that is no number.
            trust_saved_mark: Whether `decimal` goes before the mark of the table's other columns.
        """
        numbers = read_numbers(cells, self.quantity, self.unit)
        if self.has_strays or conventions.takes_strays_for_gaps:
            is_stray = find_strays(numbers, "%" if self.is_fraction else self.unit)
            if self.is_fraction and is_stray.any():
                is_stray = is_stray & np.isnan(_truths(cells))
            cells = without_strays(cells, is_stray, "numbers", conventions.notes)
            numbers = read_numbers(cells, self.quantity, self.unit) if is_stray.any() else numbers
        values = numbers.values(conventions.decimal(cells, numbers, self.decimal, trust_saved_mark))
        if numbers.unreadable.any():
            values = _with_truths(cells, values, numbers.unreadable, remedy)
        self._check_units(cells, numbers, remedy)
        if self.is_fraction and "%" in numbers.units:
            values = np.where(numbers.unit_of == "%", values / 100, values)
        return values / self.scale if self.exponent else values

    @property
    def scale(self) -> float:
        """What one of a model's numbers is in the user's."""
        return float(f"1e{self.exponent}")

    def scaled_name(self, name: str) -> str:
        """Return a column's name as explanations show it, which says if its numbers are scaled."""
        return f"{name} (in 1e{self.exponent})" if self.exponent else name

    def _check_units(self, cells: pd.Series, numbers: Numbers, remedy: str) -> None:
        expected = self.unit or next(iter(numbers.units), "")
        for unit, row in numbers.units.items():
            if unit != expected:
                raise InputError(
                    f"Column {cells.name!r} is in {self.unit or 'one unit'}, but has {str(cells.iloc[row])!r} "
                    f"({describe_rows(cells.index[[row]])}). Write all its numbers in one unit."
                )
        if not self.unit:
            is_doubtful = find_strays(numbers, "") if self.quantity else numbers.doubtful_suffixes(shortest=2)
            if is_doubtful.any():
                raise strays_error(cells[is_doubtful], "numbers", remedy)


def _truths(cells: pd.Series) -> NDArray[np.float64]:
    return np.asarray(as_texts(cells).str.casefold().map(TRUTHS).to_numpy(np.float64, na_value=np.nan))


def _with_truths(
    cells: pd.Series, values: NDArray[np.float64], unreadable: NDArray[np.bool_], remedy: str
) -> NDArray[np.float64]:
    """Read yes and no as 1 and 0, among numbers within ±1. Any other word is refused."""
    truths = _truths(cells)
    is_stray = unreadable & np.isnan(truths)
    if is_stray.any():
        raise strays_error(cells[is_stray], "numbers", remedy)
    if np.nanmax(np.abs(values), initial=0) > 1:
        raise strays_error(cells[unreadable], "numbers", remedy)
    return np.where(unreadable, truths, values)


@dataclass(frozen=True)
class Column:
    """One column of the training table, and how to read it."""

    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()
    origin: float = 0.0
    """Subtracted in double precision, so that large close values such as timestamps stay apart as float32."""
    spelling: Spelling = Spelling()
    date_order: str = ""
    date_parts: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    """The declared gaps that training saw in this number or category, as the user typed them."""
    codes_name: str = ""
    """The name of `code_column`, where the table has a column of its usual name."""
    words: tuple[str, ...] = ()
    """The vocabulary of a text, or of a category whose values share words. The commonest come first."""
    word_slots: int = 0
    """How many of one cell's words are kept."""
    length_name: str = ""
    """The name of a text's length, where the table has a column of its usual name."""
    zone: str = UTC
    """That of a date's cells in training, as `Dates.zone` gives it. An earlier release brought all times to UTC."""

    @property
    def reading(self) -> str:
        """What was found out about it, in words."""
        findings = []
        if self.levels:
            findings.append(f"{len(self.levels):,} values")
        if self.words:
            findings.append(f"{len(self.words):,} words and pairs")
        if self.spelling.unit:
            findings.append(f"in {self.spelling.unit}")
        if self.spelling.quantity == MULTIPLE:
            findings.append("k as 1,000 and M as 1,000,000")
        if self.spelling.exponent:
            findings.append(f"in units of 1e{self.spelling.exponent}")
        if self.spelling.decimal == ",":
            findings.append("decimal comma")
        if self.spelling.is_yes_or_no:
            findings.append("yes as 1, no as 0")
        if self.date_order:
            findings.append("day first" if self.date_order == "dmy" else "month first")
        if self.date_parts:
            findings.append(f"as {'/'.join(self.date_parts)}")
        if self.codes:
            findings.append(f"{'codes' if len(self.codes) > 1 else 'code'} {'/'.join(self.codes)}")
        return ", ".join(findings)

    @property
    def code_column(self) -> "Column":
        """The category that says which of `codes` stood in a cell. It is a gap wherever none did."""
        return Column(self.codes_name or f"{self.name} (code)", "category", levels=self.codes)

    @property
    def features(self) -> list["Column"]:
        """What it becomes in the input matrix."""
        if self.kind == "date":
            return [
                Column(f"{self.name} ({part})", "number", origin=YEAR_ORIGIN if part == "year" else 0.0)
                for part in self.date_parts
            ]
        if self.kind == "text":
            return [Column(self.length_name or f"{self.name} (length)", "number")]
        if self.kind == "ignored":
            return []
        own = replace(self, name=self.spelling.scaled_name(self.name)) if self.spelling.exponent else self
        return [own, self.code_column] if self.codes else [own]

    def encode(self, cells: pd.Series, conventions: Conventions, trust_saved_mark: bool) -> list[NDArray[np.float64]]:
        """Return the values of each of `features` but `code_column`: numbers, or categories with -1 for a new one.

        NaN is a gap. `trust_saved_mark` is as in `Spelling.read`.
        """
        if self.kind == "category":
            return [match_levels(cells, self.levels)]
        if self.kind == "text":
            return [text_lengths(cells)]
        if self.kind == "number":
            numbers = self.spelling.read(cells, conventions, f"Correct those cells, or {_AS_GAPS}", trust_saved_mark)
            return [np.clip(numbers - self.origin, -FLOAT32_LIMIT, FLOAT32_LIMIT)]
        dates = read_dates(cells)
        if self.spelling.has_strays or conventions.takes_strays_for_gaps:
            without_strays(cells, dates.unreadable, "dates", conventions.notes)
        elif dates.unreadable.any():
            raise strays_error(cells[dates.unreadable], "dates", f"Write them as in 2024-12-31, or {_AS_GAPS}")
        if (self.zone, dates.zone) == (SEVERAL_OFFSETS, UTC):
            conventions.notes.append(
                f"Column {self.name!r} is in UTC, and in training it had local times. Each is read as it is written, "
                "so give local times if the hour or the day matters."
            )
        order = conventions.date_order(cells, dates, self.date_order)
        parts = zip(self.date_parts, self.features, strict=True)
        return [dates.part(part, order, self.zone) - feature.origin for part, feature in parts]

    def encode_words(self, cells: pd.Series) -> NDArray[np.float32]:
        """Return each cell's places in `words`, as [rows, word_slots] with NaN in the slots that it leaves empty."""
        return match_words(cells, self._word_codes, self.word_slots)

    @cached_property
    def level_codes(self) -> dict[str, int]:
        """Each level's place in `levels`."""
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _word_codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.words)}
