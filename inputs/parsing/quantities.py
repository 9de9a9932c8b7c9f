"""Numbers that are written in several units of one kind, such as 2h 50m, 1.5 GB, or 19M beside 800k."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MULTIPLE = "multiple"
"""The kind whose units are thousands and millions of a bare number."""
DURATION = "duration"
_DAY = 86400

# The size of each unit, by its names. The first name is the one that is shown.
_UNITS = {
    MULTIPLE: {"k thousand": 1e3, "lakh lac": 1e5, "m mn mm million": 1e6, "cr crore": 1e7, "b bn billion": 1e9}
    | {"t tn trillion": 1e12},
    DURATION: {"ms": 1e-3, "s sec second": 1, "min m minute": 60, "h hr hour": 3600, "d day": _DAY}
    | {"wk w week": 7 * _DAY, "mo month": 30.4375 * _DAY, "yr y year": 365.25 * _DAY},
    "size": {"b byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
    | {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40},
    "mass": {"mg": 1e-3, "g gram": 1, "kg": 1e3, "t tonne": 1e6, "oz": 28.349523125, "lb": 453.59237},
    "length": {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, 'in inch inches "': 0.0254, "ft feet foot '": 0.3048}
    | {"yd": 0.9144, "mi mile": 1609.344},
    "volume": {"ml": 1, "cl": 10, "dl": 100, "l litre liter": 1e3},
}
_SIZES = {kind: {name: size for names, size in own.items() for name in names.split()} for kind, own in _UNITS.items()}
_TERM = re.compile(r"""(\d[\d.,]*|\.\d+) ?([a-z]+|['"])\.?,?(?: and)? ?""")
_WITH_A_CLOCK = re.compile(r"(-?\d+) days?,? \+?(\d+):(\d\d):(\d\d(?:\.\d+)?)")  # as pandas and Python write one
_ISO_DURATION = re.compile(r"p(?:(\d+d))?t([\d.hms]+)")
_AFFIXES = re.compile(r"(?P<sign>-?)(?P<currency>[$€£¥₹]?) ?(?P<terms>.*?)\+?")


class Term(NamedTuple):
    """A number as it is written, and its unit's name."""

    digits: str
    unit: str


class Written(NamedTuple):
    """One cell's terms, which add up."""

    terms: list[Term]
    sign: int = 1
    currency: str = ""


def split_terms(text: str) -> Written | None:
    """Split a cell into numbers with units, or return None if it is anything else."""
    text = text.casefold()
    if clock := _WITH_A_CLOCK.fullmatch(text):
        days, hours, minutes, seconds = map(float, clock.groups())
        return Written([Term(f"{days * _DAY + hours * 3600 + minutes * 60 + seconds:.9e}", "s")])
    if iso := _ISO_DURATION.fullmatch(text):
        text = (iso[1] or "") + iso[2]
    found = _AFFIXES.fullmatch(text)
    if found is None or not found["terms"] or _TERM.sub("", found["terms"]):
        return None
    terms = [Term(*term) for term in _TERM.findall(found["terms"])]
    return Written(terms, -1 if found["sign"] else 1, found["currency"])


def size_of(unit: str, kind: str) -> float | None:
    """Return how many of its kind's base a unit is, or None if it is of another kind."""
    sizes = _SIZES[kind]
    return sizes.get(unit) or (sizes.get(unit.removesuffix("s")) if len(unit) > 2 else None)


def find_kind(texts: Iterable[str]) -> tuple[str, str] | None:
    """Return the kind that most of these cells are of and the unit to read them in, if they need converting at all."""
    texts = list(texts)
    cells = [written for text in texts if (written := split_terms(text))]
    by_kind = {
        kind: [cell for cell in cells if all(size_of(term.unit, kind) for term in cell.terms)] for kind in _UNITS
    }
    by_kind[MULTIPLE] = [cell for cell in by_kind[MULTIPLE] if len(cell.terms) == 1]
    kind = max(by_kind, key=lambda kind: len(by_kind[kind]))
    sizes = {size_of(term.unit, kind) for cell in by_kind[kind] for term in cell.terms}
    if len(by_kind[kind]) <= len(cells) / 2:
        return None
    if kind == MULTIPLE:
        units = {cell.terms[0].unit for cell in by_kind[kind]}
        is_certain = units - {"m", "mm", "b", "t"} or any(cell.currency for cell in cells) or {"m", "b"} <= units
        return (kind, by_kind[kind][0].currency) if is_certain else None
    if len(sizes) < 2 and not any(_WITH_A_CLOCK.fullmatch(text) or text.startswith("P") for text in texts):
        return None
    least = min(filter(None, sizes))
    return kind, next(names.split()[0] for names, size in _UNITS[kind].items() if size == least)
