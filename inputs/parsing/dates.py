"""Dates and times in their common spellings, and the numbers that stand for them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, distinct_values, text_of
from treetune.inputs.dialect import DateOrder

_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]\.?m\.?)?"
_THEN_TIME = rf"(?:(?:t|,? (?:at )?){_TIME} ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_FIRST = rf"[12]\d{{3}}(?:[-/.]\d\d?[-/.]\d\d?{_THEN_TIME}|-(?:0[1-9]|1[0-2]))"
_NAMED = rf"{_WEEKDAY}(?:{_DAY}[- /]?{_MONTH},?[- /]?{_YEAR}|{_MONTH} {_DAY},? {_YEAR}|{_MONTH}[- ]\d{{4}}){_THEN_TIME}"
_YEAR_LAST = rf"{_WEEKDAY}(?:\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d){_THEN_TIME}"
_NO_DAY = "1970-01-01"
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30", tz="UTC")
_PLAIN_NUMBER = r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?"
_GLIMPSE = 200

YEAR_ORIGIN = 2000.0
PARTS: dict[str, Callable[[pd.DatetimeIndex], pd.Index]] = {
    "year": lambda at: at.year + (at.day_of_year - 1 + PARTS["hour"](at) / 24) / (365 + at.is_leap_year),
    "month": lambda at: at.month,
    "day": lambda at: at.day,
    "weekday": lambda at: at.day_of_week + 1,
    "hour": lambda at: at.hour + at.minute / 60 + at.second / 3600,
}
"""The year has a fraction, so it is also the trend. Monday is 1."""


@dataclass(frozen=True)
class Dates:
    """A column's cells with the day first and with the month first. One that fits only one has that under both."""

    day_first: pd.DatetimeIndex
    month_first: pd.DatetimeIndex
    unreadable: NDArray[np.bool_]
    orders: frozenset[DateOrder] = frozenset()
    """Those that some cell leaves no doubt about."""

    @property
    def ambiguous(self) -> NDArray[np.bool_]:
        return np.asarray((self.day_first != self.month_first) & ~self.day_first.isna())

    def part(self, name: str, order: str) -> NDArray[np.float64]:
        return np.asarray(PARTS[name](self.day_first if order == "dmy" else self.month_first), dtype=np.float64)


def holds_dates(cells: pd.Series) -> bool:
    """Mostly, by a glimpse."""
    if pd.api.types.is_numeric_dtype(cells.dtype):
        return False
    present = cells[cells.notna() & (cells != "")] if cells.dtype.kind != "M" else cells.dropna()
    glimpse = present.iloc[:: max(1, len(present) // _GLIMPSE)]
    if isinstance(cells.dtype, pd.StringDtype) and glimpse.str.fullmatch(_PLAIN_NUMBER).all():
        return False  # trying every spelling on a thousand such columns would take a quarter of a minute
    dates = read_dates(glimpse, digits_are_dates=False)
    return bool(dates.day_first.notna().sum() > 9 * dates.unreadable.sum())


def read_dates(cells: pd.Series, digits_are_dates: bool = True) -> Dates:
    """A time with a zone is brought to UTC."""
    if cells.dtype.kind == "M":
        moments = pd.DatetimeIndex(pd.to_datetime(cells, utc=True))
        return Dates(moments, moments, np.zeros(len(cells), dtype=bool))
    codes, values = distinct_values(cells)
    texts = pd.Series(list(map(text_of, values)), dtype=str)
    lowered = texts.str.lower()
    is_time, is_year_last = lowered.str.fullmatch(_TIME), lowered.str.fullmatch(_YEAR_LAST)
    is_plain = lowered.str.fullmatch(f"{_YEAR_FIRST}|{_NAMED}" + (r"|[12]\d{7}" if digits_are_dates else ""))
    settled = _parse(texts.where(is_plain, (f"{_NO_DAY} " + texts).where(is_time)), day_first=False)
    if digits_are_dates:
        days = pd.to_numeric(texts.where(texts.str.fullmatch(r"[1-6]\d{4}(\.\d+)?")))  # as spreadsheets count them
        settled = settled.fillna(
            (_SPREADSHEET_EPOCH + pd.to_timedelta(days, unit="D").dt.round("s")).astype(settled.dtype)
        )
    first, second = (pd.to_numeric(texts.where(is_year_last).str.extract(r"(\d+)\D+(\d+)")[n]) for n in (0, 1))
    day_first = settled.fillna(_parse(texts.where(is_year_last & (first <= 31) & (second <= 12)), day_first=True))
    has_dots = lowered.str.match(rf"{_WEEKDAY}\d+\.")  # nobody writes the month first with those
    fits_month_first = is_year_last & (first <= 12) & (~has_dots | (second > 12))
    month_first = settled.fillna(_parse(texts.where(fits_month_first), day_first=False))
    only: dict[DateOrder, pd.Series] = {"dmy": month_first.isna() & day_first.notna()}
    only["mdy"] = day_first.isna() & month_first.notna()
    day_first, month_first = day_first.fillna(month_first), month_first.fillna(day_first)
    return Dates(
        pd.DatetimeIndex(day_first)[codes],
        pd.DatetimeIndex(month_first)[codes],
        (day_first.isna() & ~lowered.isin(NO_VALUE)).to_numpy()[codes],
        frozenset(order for order, fits in only.items() if fits.any()),
    )


def _parse(texts: pd.Series, day_first: bool) -> pd.Series:
    """A year of two digits is from 1969 to 2068. The parser would go by today's date."""
    short_year = r"^((?:[A-Za-z]+,? )?(?:\d\d?[-/.]\d\d?[-/.]|\d\d?[- /]?[A-Za-z]{3,9}[- /]?))"
    texts = texts.str.replace(rf"{short_year}(69|[7-9]\d)\b", r"\g<1>19\2", regex=True)
    texts = texts.str.replace(rf"{short_year}(\d\d)\b", r"\g<1>20\2", regex=True)
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(texts, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return moments.astype("datetime64[us, UTC]")
