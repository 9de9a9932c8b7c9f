"""Dates and times in their common spellings, and the numbers that stand for them.

pandas reads each cell under both day orders. It is given the formats, because its own guess also takes versions
(1.2.3), codes (3-4) and a month's name alone for dates.
"""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treetune.inputs.cells import NO_VALUE, distinct_values, text_of
from treetune.inputs.dialect import DateOrder
from treetune.inputs.frames.conversion import holds_containers

_YEAR_FIRST = ("%Y-%m-%d", "%Y.%m.%d")
_DAY_FIRST = ("%d-%m-%Y", "%d-%m-%y", "%d.%m.%Y", "%d.%m.%y")
_MONTH_FIRST = ("%m-%d-%Y", "%m-%d-%y")
_MONTH_FIRST_WITH_DOTS = ("%m.%d.%Y", "%m.%d.%y")
# <%m> is a month's name. pandas' own %b would go by the locale.
_JOINTS = ("-", " ", "/", "")
_NAMED_MONTH = (
    "<%m> %d %Y",
    "<%m> %d %y",
    "<%m> %Y",
    "<%m>-%Y",
    *(f"%d{before}<%m>{after}{year}" for before, after, year in product(_JOINTS, _JOINTS, ("%Y", "%y"))),
)
# Without their leading zeros, these would be versions or codes.
_PADDED_LENGTHS = {"%d.%m.%y": 8, "%m.%d.%y": 8, "%Y-%m": 7, "%Y%m%d": 8}

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, None)}
_MONTH_NUMBERS["sept"] = 9
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun|(mon|tues|wednes|thurs|fri|satur|sun)day),? "
_DAY_AND_TIME = (
    r"(?i)^(?P<day>[\w ,./-]*?)"
    r"(?:(?:^|t|,? (?:at )?)(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]\.?m\.?)?)"
    r"(?P<zone> ?(?:z|utc|gmt|[-+][\d:]{2,5}))?)?$"
)
_MOMENT = "datetime64[us, UTC]"
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30", tz="UTC")
_SPREADSHEET_DAY = r"[1-6][0-9]{4}(\.[0-9]+)?"
_NO_DATE = r"^([-+]?\d*[.,]?\d*([eE][-+]?\d+)?|\D*\d?\D*)$"  # a plain number, or under two digits
_SAMPLED_CELLS = 200

UTC = "UTC"
SEVERAL_OFFSETS = "as written"
YEAR_ORIGIN = 2000.0
PARTS: dict[str, Callable[[pd.DatetimeIndex], pd.Index]] = {
    "year": lambda at: at.year + (at.day_of_year - 1 + PARTS["hour"](at) / 24) / (365 + at.is_leap_year),
    "month": lambda at: at.month,
    "day": lambda at: at.day,
    "weekday": lambda at: at.day_of_week + 1,
    "hour": lambda at: at.hour + at.minute / 60 + at.second / 3600,
}
"""The numbers that stand for a date. The year has a fraction, so it is also the trend. Monday is 1."""


@dataclass(frozen=True)
class Dates:
    """A column's cells with the day first and with the month first. One that fits only one has that under both.

    The times are those that their own clocks showed, although pandas is told that they are in UTC.
    """

    day_first: pd.DatetimeIndex
    month_first: pd.DatetimeIndex
    unreadable: NDArray[np.bool_]
    orders: frozenset[DateOrder] = frozenset()
    """The orders that some cell leaves no doubt about."""
    offsets: pd.TimedeltaIndex | None = None
    """How far each cell's clock was ahead of UTC, if any has a zone."""
    zone: str = ""
    """The name of the zone that they are all in; `SEVERAL_OFFSETS` if it has none; or "" if no cell has a zone."""

    @property
    def ambiguous(self) -> NDArray[np.bool_]:
        """The mask of the cells whose value depends on the order."""
        return np.asarray((self.day_first != self.month_first) & ~self.day_first.isna())

    def part(self, name: str, order: str, zone: str = UTC) -> NDArray[np.float64]:
        """Return the one of `PARTS` called `name` for each cell, as read in `order`.

        A time that has a zone is first brought to `zone`, if that is a zone's name.
        """
        moments = self.day_first if order == "dmy" else self.month_first
        if self.offsets is not None and zone not in ("", SEVERAL_OFFSETS):
            there = (moments - self.offsets).tz_convert(zone).tz_localize(None).tz_localize(UTC)
            moments = there.where(self.offsets.notna(), moments)
        return np.asarray(PARTS[name](moments), dtype=np.float64)


def holds_dates(cells: pd.Series) -> bool:
    """Tell from a sample whether over nine in ten of the filled cells are dates."""
    n_dates, n_others = count_dates(cells)
    return n_dates > 9 * n_others


def count_dates(cells: pd.Series) -> tuple[int, int]:
    """Count the dates in a sample of a column, and its other filled cells. A column of numbers has neither."""
    if pd.api.types.is_numeric_dtype(cells.dtype) or cells.dtype.kind == "m" or holds_containers(cells):
        return 0, 0
    if isinstance(cells.dtype, pd.StringDtype):
        texts = pa.array(cells.array)
        filled = texts.filter(pc.not_equal(texts, ""))
        if pc.all(pc.match_substring_regex(filled[:: max(1, len(filled) // _SAMPLED_CELLS)], _NO_DATE)).as_py():
            return 0, 0  # trying every format on a thousand such columns would take a quarter of a minute
    present = cells.dropna() if cells.dtype.kind == "M" else cells[cells.notna() & (cells != "")]
    dates = read_dates(present.iloc[:: max(1, len(present) // _SAMPLED_CELLS)], digits_are_dates=False)
    return int(dates.day_first.notna().sum()), int(dates.unreadable.sum())


def read_dates(cells: pd.Series, digits_are_dates: bool = True) -> Dates:
    """Read a column under both day orders.

    Args:
        cells: Texts or typed dates.
        digits_are_dates: Whether 20241231 and a spreadsheet's day numbers count.
    """
    if cells.dtype.kind == "M":
        return _typed_dates(pd.DatetimeIndex(cells))
    codes, values = distinct_values(cells)
    texts = pd.Series(list(map(text_of, values)), dtype=str)
    day_first, month_first, offsets = _read_moments(texts)
    certain = _read_short_forms(texts[day_first.isna() & month_first.isna()], digits_are_dates)
    orders: set[DateOrder] = set()
    if (day_first.notna() & month_first.isna()).any():
        orders.add("dmy")
    if (month_first.notna() & day_first.isna()).any():
        orders.add("mdy")
    day_first = day_first.fillna(month_first).fillna(certain)
    month_first = month_first.fillna(day_first)
    unreadable = day_first.isna() & ~texts.str.lower().isin(NO_VALUE)
    return Dates(
        pd.DatetimeIndex(day_first)[codes],
        pd.DatetimeIndex(month_first)[codes],
        unreadable.to_numpy()[codes],
        frozenset(orders),
        pd.TimedeltaIndex(offsets)[codes] if offsets.notna().any() else None,
        _zone_of(offsets),
    )


def _typed_dates(moments: pd.DatetimeIndex) -> Dates:
    clocks = moments.tz_localize(None).tz_localize(UTC)
    unreadable = np.zeros(len(moments), dtype=bool)
    if moments.tz is None:
        return Dates(clocks, clocks, unreadable)
    offsets = clocks - moments.tz_convert(UTC)
    name = getattr(moments.tz, "key", None) or getattr(moments.tz, "zone", None)
    return Dates(clocks, clocks, unreadable, offsets=offsets, zone=name or _zone_of(pd.Series(offsets)))


def _zone_of(offsets: pd.Series) -> str:
    known = offsets.dropna()
    return "" if known.empty else UTC if (known == pd.Timedelta(0)).all() else SEVERAL_OFFSETS


def _read_moments(texts: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Read days, times or both, with the day first and with the month first; and their zones' offsets.

    Days and times are read apart, since a million different moments have few of either.
    """
    parts = pc.extract_regex(pa.array(texts), _DAY_AND_TIME)
    days, times, zones = (pc.struct_field(parts, name).to_pandas().fillna("") for name in ("day", "time", "zone"))
    is_time_alone = (days == "") & (zones == "") & (times != "") & (times == texts)
    days = days.mask(is_time_alone, str(_EPOCH.date()))
    day_codes, distinct_days = pd.factorize(days.str.lower())
    day_first, month_first = _read_days(pd.Series(distinct_days))
    offsets = (pd.Timedelta(hours=12) - _read_times("12:00" + zones)).mask(zones == "")
    since_midnight = _read_times(times).mask((zones != "") & offsets.isna())
    return (
        day_first.take(day_codes).set_axis(texts.index) + since_midnight,
        month_first.take(day_codes).set_axis(texts.index) + since_midnight,
        offsets,
    )


def _read_days(days: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Read lower-case days, with the day first and with the month first."""
    year_first = days[days.str.startswith(("1", "2"))].str.replace("/", "-")
    days = days.str.replace(_WEEKDAY, "", regex=True)
    named = _parse(_with_month_numbers(days), _NAMED_MONTH)
    certain = _parse(year_first, _YEAR_FIRST).reindex(days.index).fillna(named)

    numeric = days[certain.isna() & ~days.str.contains("[a-z]")].str.replace("/", "-")
    numeric = numeric.str.replace(r"\. ?(\d+)\. ?(\d{4})$", r".\1.\2", regex=True)  # 31. 12. 2024
    day_first = _parse(numeric, _DAY_FIRST)
    # With dots, nobody writes the month first unless nothing else fits.
    month_first = _parse(numeric, _MONTH_FIRST).fillna(_parse(numeric[day_first.isna()], _MONTH_FIRST_WITH_DOTS))
    return certain.fillna(day_first), certain.fillna(month_first)


def _with_month_numbers(days: pd.Series) -> pd.Series:
    """Turn "1st dec., 2024" into "1 <12> 2024". Days that name no month are dropped."""

    def numbered(word: re.Match[str]) -> str:
        return f"<{_MONTH_NUMBERS.get(word[1], '')}>"

    days = days[days.str.contains("|".join(_MONTH_NUMBERS))]
    days = days.str.replace(r"(?<=\d)(st|nd|rd|th|\.)(?=[ ,/-])|(?<=\d)\.(?=[a-z])", "", regex=True)
    days = days.str.replace(", ", " ")
    return days.str.replace(r"([a-z]+)\.?,?", numbered, regex=True)


def _read_times(times: pd.Series) -> pd.Series:
    """Read times of day as the time since midnight in UTC. An empty one is midnight."""
    codes, distinct = pd.factorize(times)
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(f"{_EPOCH.date()} " + distinct, format="mixed", errors="coerce", utc=True)
    return pd.Series((moments.astype(_MOMENT) - _EPOCH)[codes], index=times.index)


def _read_short_forms(texts: pd.Series, digits_are_dates: bool) -> pd.Series:
    """Read the forms that never have a time after them: 2024-12 and, if asked, 20241231 and 45657."""
    formats = ["%Y-%m", "%Y%m%d"] if digits_are_dates else ["%Y-%m"]
    moments = _parse(texts[texts.str.fullmatch(r"[12][\d-]+")], formats).reindex(texts.index)
    if not digits_are_dates:
        return moments
    n_days = pd.to_numeric(texts[texts.str.fullmatch(_SPREADSHEET_DAY)])
    counted = _SPREADSHEET_EPOCH + pd.to_timedelta(n_days, unit="D").dt.round("s")
    return moments.fillna(counted.astype(_MOMENT))


def _parse(texts: pd.Series, formats: Iterable[str]) -> pd.Series:
    """Read each text by the first format that fits it. A year of two digits is from 1969 to 2068."""
    moments = pd.Series(pd.NaT, index=texts.index, dtype=_MOMENT)
    texts = texts[texts.str.contains(r"\d\D*\d")]  # pandas reads "now" and "today" under any format
    for form in formats:
        if texts.empty:
            break
        tried = texts
        if form in _PADDED_LENGTHS:
            tried = texts[(texts.str.len() == _PADDED_LENGTHS[form]) & ~texts.str.contains(" ")]
        read = pd.to_datetime(tried, format=form, errors="coerce", utc=True).dropna()
        if not read.empty:
            moments[read.index] = read
            texts = texts.drop(read.index)
    return moments
