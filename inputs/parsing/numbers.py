"""Numbers as people write them: with either decimal mark, thousands marks, a currency or a unit."""

import contextlib
import re
from dataclasses import dataclass, field
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, distinct_values, text_of
from treetune.inputs.dialect import Decimal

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
_GLIMPSE = 300
_ODD_SHARE = 0.02


class _Cell(NamedTuple):
    """NaN under a mark that does not fit it."""

    by_point: float
    by_comma: float
    unit: str = ""


@dataclass(frozen=True)
class Numbers:
    """A column's cells under both decimal marks. A cell that fits only one has that value under both."""

    by_point: NDArray[np.float64]
    by_comma: NDArray[np.float64]
    unreadable: NDArray[np.bool_]
    marks: frozenset[Decimal] = frozenset()
    """Those that some cell leaves no doubt about."""
    units: dict[str, int] = field(default_factory=dict)
    """Each with a row that has it."""
    has_unit: NDArray[np.bool_] | None = None

    @property
    def ambiguous(self) -> NDArray[np.bool_]:
        return np.asarray((self.by_point != self.by_comma) & ~np.isnan(self.by_point))

    def doubtful_suffixes(self, shortest: int = 1) -> NDArray[np.bool_]:
        """Letters after only some of the numbers are a typo or a multiple, as in 1O or 5k, and no unit."""
        if self.has_unit is None or not (words := [unit for unit in self.units if unit.isalpha()]):
            return np.zeros(len(self.unreadable), dtype=bool)
        is_usual = self.has_unit.sum() > np.isfinite(self.by_point).sum() / 2
        return self.has_unit & (not is_usual or min(map(len, words)) < shortest)

    def values(self, decimal: str) -> NDArray[np.float64]:
        return self.by_comma if decimal == "," else self.by_point


def read_numbers(cells: pd.Series) -> Numbers:
    """NaN where a cell is missing, infinite or unreadable."""
    if pd.api.types.is_numeric_dtype(cells.dtype) and not pd.api.types.is_complex_dtype(cells.dtype):
        return _plain(cells.to_numpy(dtype=np.float64, na_value=np.nan), frozenset())
    if isinstance(cells.dtype, pd.StringDtype) and (plain := _read_plain_text(cells)) is not None:
        return plain
    codes, values = distinct_values(cells)
    parsed = [_read_cell(value) for value in values]
    unreadable = np.array([cell is None for cell in parsed])
    by_point, by_comma = np.array([cell[:2] if cell else (np.nan, np.nan) for cell in parsed], dtype=np.float64).T
    only: dict[Decimal, NDArray[np.bool_]] = {".": np.isnan(by_comma) & ~np.isnan(by_point)}
    only[","] = np.isnan(by_point) & ~np.isnan(by_comma)
    by_point, by_comma = np.where(only[","], by_comma, by_point), np.where(only["."], by_point, by_comma)
    first_with = {cell.unit: code for code, cell in reversed(list(enumerate(parsed))) if cell and cell.unit}
    return Numbers(
        _finite(by_point)[codes],
        _finite(by_comma)[codes],
        unreadable[codes],
        frozenset(mark for mark, fits in only.items() if fits.any()),
        {unit: int(np.argmax(codes == code)) for unit, code in list(first_with.items())[:20]},
        np.array([bool(cell and cell.unit) for cell in parsed])[codes] if first_with else None,
    )


def holds_no_numbers(cells: pd.Series) -> bool:
    """Told from a glimpse, which spares a column of a million different texts the parsing."""
    glimpse = read_numbers(cells.iloc[:: max(1, len(cells) // _GLIMPSE)])
    return bool(glimpse.unreadable.sum() > max(np.isfinite(glimpse.by_point).sum(), _GLIMPSE / 10))


def run_together(cells: pd.Series) -> NDArray[np.bool_]:
    """The odd cells of a column of numbers that hold two, because the separator between them was lost."""
    if isinstance(cells.dtype, pd.StringDtype) and cells.str.contains(" ", regex=False).any():
        has_two = cells.str.fullmatch(r" *-?[\d.,]+ +-?[\d.,]+ *").to_numpy(bool, na_value=False)
        if 0 < has_two.sum() <= _ODD_SHARE * len(cells) and not holds_no_numbers(cells):
            return np.asarray(has_two & read_numbers(cells).unreadable)
    return np.zeros(len(cells), dtype=bool)


def _finite(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, np.nan)


def _plain(values: NDArray[np.float64], marks: frozenset[Decimal]) -> Numbers:
    finite = _finite(values)
    return Numbers(finite, finite, np.zeros(len(values), dtype=bool), marks)


def _read_plain_text(cells: pd.Series) -> Numbers | None:
    """Most columns are plain, and Arrow reads those a hundred times faster."""
    texts = pa.array(cells)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    with contextlib.suppress(pa.ArrowInvalid):
        values = np.asarray(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))
        for part in (texts[:_GLIMPSE], texts):
            if pc.any(
                pc.and_not(pc.match_substring(part, "."), pc.match_substring_regex(part, _MAYBE_THOUSANDS))
            ).as_py():
                return _plain(values, frozenset({"."}))
            if len(part) == len(texts) and not pc.any(pc.match_substring(part, ".")).as_py():
                return _plain(values, frozenset())
    return None


def _read_cell(value: object) -> _Cell | None:
    """None if it is no number and no gap."""
    if isinstance(value, Number | np.bool_) and not isinstance(value, complex):
        return _Cell(float(value), float(value))  # type: ignore[arg-type]
    text = text_of(value).translate(_OTHER_SIGNS)
    if text.casefold() in NO_VALUE or text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return _Cell(np.nan, np.nan)
    in_brackets = text.startswith("(") and text.endswith(")")  # as accountants write a loss
    found = _SPELLING.fullmatch(text[1:-1] if in_brackets else text) if len(text) < 400 else None
    if found is None or not found["digits"].isascii():
        return None
    sign = "-" if in_brackets or "-" in (found["sign"], found["inner_sign"], found["last_sign"]) else ""
    digits, exponent = found["digits"], found["exponent"] or ""
    by_point, by_comma = (
        float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        if _DIGITS[mark].fullmatch(digits)
        else np.nan
        for mark in ".,"
    )
    if np.isnan(by_point) and np.isnan(by_comma):
        return None
    if exponent and not np.isnan(by_point) and "," not in digits:
        by_comma = by_point  # written by a program, which says nothing of the other cells
    unit = ((found["currency"] or "") + (found["unit"] or "").rstrip(".")).casefold()
    return _Cell(by_point, by_comma, _SAME_UNIT.get(unit, unit))
