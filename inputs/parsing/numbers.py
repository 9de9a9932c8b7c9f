"""Numbers as people write them: with either decimal mark, thousands marks, a currency or a unit."""

import re
from dataclasses import dataclass, field
from itertools import islice
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, distinct_values, text_of
from treetune.inputs.dialect import Decimal
from treetune.inputs.parsing.quantities import DURATION, MULTIPLE, size_of, split_terms

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|BRL|kr\.?|Rs\.?)"
_SPELLING = re.compile(
    rf"'?(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '](?=\d{3}))*)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-?)"
    r" ?(?P<unit>(?:[^\W\d_]|[%‰°$€£¥₹₩₽₺₪฿])(?:[^\W\d_]|[./°²³]){0,9})?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?:(?:[{other} ']\d{{2}})*[{other} ']\d{{3}}|(?:[{other} ']\d{{3}})+)|\d*)(?:\{mark}\d*)?"
    )
    for mark, other in (".,", ",.")
}
_MAYBE_THOUSANDS = r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d+)$"
_OTHER_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_SAMPLED_CELLS = 300
_ODD_SHARE = 0.02
_TWO_NUMBERS = r" *-?[\d.,]+ +-?[\d.,]+ *"
_MAX_UNITS = 20
_LONGEST_NUMBER = 400


class _Cell(NamedTuple):
    """One cell under both decimal marks, with NaN under a mark that does not fit it."""

    by_point: float
    by_comma: float
    unit: str = ""


_GAP = _Cell(np.nan, np.nan)


@dataclass(frozen=True)
class Numbers:
    """A column's cells under both decimal marks. A cell that fits only one has that value under both."""

    by_point: NDArray[np.float64]
    by_comma: NDArray[np.float64]
    unreadable: NDArray[np.bool_]
    marks: frozenset[Decimal] = frozenset()
    """The marks that some cell leaves no doubt about."""
    units: dict[str, int] = field(default_factory=dict)
    """Each unit, with the first row that has it."""
    unit_of: NDArray[np.object_] | None = None
    """Each cell's unit or "", if any has one."""

    @property
    def ambiguous(self) -> NDArray[np.bool_]:
        """The mask of the cells whose value depends on the decimal mark."""
        return np.asarray((self.by_point != self.by_comma) & ~np.isnan(self.by_point))

    def doubtful_suffixes(self, shortest: int = 1) -> NDArray[np.bool_]:
        """Mark the cells whose letters are a typo or a multiple, as in 1O or 5k, and no unit.

        Letters are a unit if most numbers have them, and there are at least `shortest` of them.
        """
        words = [unit for unit in self.units if unit.isalpha()]
        if self.unit_of is None or not words:
            return np.zeros(len(self.unreadable), dtype=bool)
        has_unit = self.unit_of != ""
        is_usual = has_unit.sum() > np.isfinite(self.by_point).sum() / 2
        return np.asarray(has_unit & (not is_usual or min(map(len, words)) < shortest))

    def values(self, decimal: str) -> NDArray[np.float64]:
        """Return the cells as read with the mark `decimal`."""
        return self.by_comma if decimal == "," else self.by_point


def read_numbers(cells: pd.Series, quantity: str = "", unit: str = "") -> Numbers:
    """Read a column under both decimal marks, with NaN where a cell is missing, infinite or unreadable.

    With `quantity`, a cell in any units of that kind is converted to `unit`.
    """
    if cells.dtype.kind == "m" and quantity == DURATION:
        return _plain(cells.dt.total_seconds().to_numpy() / (size_of(unit, DURATION) or 1), frozenset())
    return read_plain_numbers(cells) or _read_each_value(cells, quantity, unit)


def read_plain_numbers(cells: pd.Series) -> Numbers | None:
    """Read a column that has a numeric type, or whose texts are as programs write numbers. None for any other."""
    if isinstance(cells.dtype, pd.StringDtype):
        return _read_plain_text(cells)
    if pd.api.types.is_numeric_dtype(cells.dtype) and not pd.api.types.is_complex_dtype(cells.dtype):
        return _plain(cells.to_numpy(dtype=np.float64, na_value=np.nan), frozenset())
    return None


def holds_no_numbers(cells: pd.Series) -> bool:
    """Tell from a sample that a column is mostly words, which spares a million different texts the parsing."""
    sample = read_numbers(cells.iloc[:: max(1, len(cells) // _SAMPLED_CELLS)])
    return bool(sample.unreadable.sum() > max(np.isfinite(sample.by_point).sum(), _SAMPLED_CELLS / 10))


def find_run_together(cells: pd.Series) -> NDArray[np.bool_]:
    """Mark the odd cells of a column of numbers that hold two, because the separator between them was lost."""
    if isinstance(cells.dtype, pd.StringDtype) and pc.any(pc.match_substring(pa.array(cells.array), " ")).as_py():
        has_two = cells.str.fullmatch(_TWO_NUMBERS).to_numpy(bool, na_value=False)
        if 0 < has_two.sum() <= _ODD_SHARE * len(cells) and not holds_no_numbers(cells):
            return np.asarray(has_two & read_numbers(cells).unreadable)
    return np.zeros(len(cells), dtype=bool)


def _finite(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, np.nan)


def _plain(values: NDArray[np.float64], marks: frozenset[Decimal]) -> Numbers:
    finite = _finite(values)
    return Numbers(finite, finite, np.zeros(len(values), dtype=bool), marks)


def _read_plain_text(cells: pd.Series) -> Numbers | None:
    """Read a column of plain numbers with Arrow, which is a hundred times faster. None for any other."""
    texts = pa.array(cells.array)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    try:
        values = np.asarray(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None
    if _has_decimal_point(texts[:_SAMPLED_CELLS]) or _has_decimal_point(texts):  # the first cells mostly tell
        return _plain(values, frozenset({"."}))
    if not pc.any(pc.match_substring(texts, ".")).as_py():
        return _plain(values, frozenset())
    return None


def _has_decimal_point(texts: pa.Array) -> bool:
    """Tell whether some text has a point that cannot be a thousands mark."""
    is_certain = pc.and_not(pc.match_substring(texts, "."), pc.match_substring_regex(texts, _MAYBE_THOUSANDS))
    return bool(pc.any(is_certain).as_py())


def _read_each_value(cells: pd.Series, quantity: str, unit: str) -> Numbers:
    codes, values = distinct_values(cells)
    parsed = [(_converted(value, quantity, unit) if quantity else None) or _read_cell(value) for value in values]
    unreadable = np.array([cell is None for cell in parsed])
    readings = [cell or _GAP for cell in parsed]
    by_point = np.array([cell.by_point for cell in readings])
    by_comma = np.array([cell.by_comma for cell in readings])
    needs_point = np.isnan(by_comma) & ~np.isnan(by_point)
    needs_comma = np.isnan(by_point) & ~np.isnan(by_comma)
    marks: set[Decimal] = set()
    if needs_point.any():
        marks.add(".")
    if needs_comma.any():
        marks.add(",")
    units = [cell.unit for cell in readings]
    return Numbers(
        _finite(np.where(needs_comma, by_comma, by_point))[codes],
        _finite(np.where(needs_point, by_point, by_comma))[codes],
        unreadable[codes],
        frozenset(marks),
        _first_rows(units, codes),
        np.array(units, dtype=object)[codes] if any(units) else None,
    )


def _first_rows(units: list[str], codes: NDArray[np.intp]) -> dict[str, int]:
    """Find the first row that has each unit, given the unit of each distinct value."""
    first_codes = {units[code]: code for code in reversed(range(len(units))) if units[code]}
    return {unit: int(np.argmax(codes == code)) for unit, code in islice(first_codes.items(), _MAX_UNITS)}


def _converted(value: object, quantity: str, unit: str) -> _Cell | None:
    """Read a cell in any units of one kind. None if it has none of them."""
    written = split_terms(text_of(value)[:_LONGEST_NUMBER])
    if written is None or (written.currency and quantity != MULTIPLE):
        return None
    by_point = by_comma = 0.0
    for term in written.terms:
        size = size_of(term.unit, quantity)
        number = _read_cell(term.digits)
        if size is None or number is None:
            return None
        by_point += size * number.by_point
        by_comma += size * number.by_comma
    factor = written.sign / (1 if quantity == MULTIPLE else size_of(unit, quantity) or 1)
    return _Cell(factor * by_point, factor * by_comma, written.currency if quantity == MULTIPLE else unit)


def _read_cell(value: object) -> _Cell | None:
    """Read one cell. None if it is neither a number nor a gap."""
    if isinstance(value, Number | np.bool_) and not isinstance(value, complex | np.timedelta64):
        return _Cell(float(value), float(value))  # type: ignore[arg-type]
    text = text_of(value).translate(_OTHER_SIGNS)
    if text.casefold() in NO_VALUE or text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return _GAP
    if len(text) >= _LONGEST_NUMBER:
        return None
    in_brackets = text.startswith("(") and text.endswith(")")  # as accountants write a loss
    found = _SPELLING.fullmatch(text[1:-1] if in_brackets else text)
    if found is None or not found["digits"].isascii():
        return None
    sign = "-" if in_brackets or "-" in (found["sign"], found["inner_sign"], found["last_sign"]) else ""
    digits = found["digits"]
    exponent = found["exponent"] or ""
    by_point = _to_float(sign, digits, exponent, mark=".")
    by_comma = _to_float(sign, digits, exponent, mark=",")
    if np.isnan(by_point) and np.isnan(by_comma):
        return None
    if exponent and not np.isnan(by_point) and "," not in digits:
        by_comma = by_point  # written by a program, which says nothing of the other cells
    unit = ((found["currency"] or "") + (found["unit"] or "").rstrip(".")).casefold()
    return _Cell(by_point, by_comma, _SAME_UNIT.get(unit, unit))


def _to_float(sign: str, digits: str, exponent: str, mark: str) -> float:
    """Read a number with `mark` as its decimal mark. NaN if its digits are not grouped to suit that."""
    if not _DIGITS[mark].fullmatch(digits):
        return np.nan
    plain = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
    return float(sign + plain + exponent)
