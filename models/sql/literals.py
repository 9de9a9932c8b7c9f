"""Numbers, lists and comments, which every dialect writes alike."""

import textwrap
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from treetune.models.tabular.decimals import shortest_within

Lines = list[str]
"""An expression, line by line. It is never split again, since a quoted name may hold a line break of its own."""

INDENT = "  "
_WIDTH = 100
_SAFE_DECIMAL_DIGITS = 7
_TERMS_IN_A_BRACKET = 100


def number(value: float) -> str:
    """Write a number without trailing zeros, and with an exponent only if it is very small or very large."""
    value = float(value) + 0.0  # adding zero turns -0.0 into 0.0
    if value and not 1e-6 <= abs(value) < 1e15:
        return repr(value)
    return format(Decimal(repr(value)).normalize(), "f")


def amount(value: float) -> str:
    """Write a number that others are added to. A long one gets an exponent, or DuckDB's decimals would overflow."""
    text = number(value)
    is_long = sum(map(str.isdigit, text)) > _SAFE_DECIMAL_DIGITS
    return f"{text}e0" if is_long and "e" not in text else text


def upper_bound(cut: float) -> str:
    """Write a number that a float32 is at most exactly if it is at most `cut` as a float32.

    That is `cut` itself unless rounding raises it: 0.1 becomes 0.100000005.
    """
    low = float(np.float32(cut))
    high = float(np.nextafter(np.float32(cut), np.float32(np.inf)))
    margin = (high - low) / 1000  # some databases read the last digits of a number loosely
    if Decimal(number(cut)) == Decimal(low) or low + margin <= cut:
        return number(cut)
    return number(shortest_within(low + margin, high - margin))


def indented(lines: Sequence[str]) -> Lines:
    """Move lines one level to the right."""
    return [INDENT + line for line in lines]


def enclosed(before: str, lines: Sequence[str], after: str = "") -> Lines:
    """Put text before the first line and after the last."""
    result = [before + lines[0], *lines[1:]]
    result[-1] += after
    return result


def case(branches: Sequence[str], otherwise: str | None = None, of: str = "") -> Lines:
    """Write a CASE from the lines of its WHENs. `of` is the value that they are compared with, if any."""
    if not branches:
        return [otherwise or "NULL"]
    last = [] if otherwise is None else [f"ELSE {otherwise}"]
    return [f"CASE {of}".rstrip(), *indented([*branches, *last]), "END"]


def is_among(value: str, items: Sequence[str], negated: bool = False) -> Lines:
    """Write that `value` is one of the literals `items`, on as many lines as they need."""
    if not items:
        return ["1 = 1" if negated else "1 = 0"]
    if len(items) == 1:
        return [f"{value} {'<>' if negated else '='} {items[0]}"]
    lines = [f"{value} {'NOT IN' if negated else 'IN'} ({items[0]}"]
    for item in items[1:]:
        if len(lines[-1]) + len(item) > _WIDTH:
            lines[-1] += ","
            lines.append(INDENT + item)
        else:
            lines[-1] += f", {item}"
    return enclosed("", lines, ")")


def when(condition: Sequence[str], result: str) -> Lines:
    """Write one branch of a CASE."""
    return enclosed("WHEN ", condition, f" THEN {result}")


def long_sum(terms: Sequence[Lines]) -> Lines:
    """Add terms, one below the other. Many are put in brackets, since SQLite counts each + as one level of 1,000."""
    if len(terms) > _TERMS_IN_A_BRACKET:
        starts = range(0, len(terms), _TERMS_IN_A_BRACKET)
        return long_sum([enclosed("(", long_sum(terms[start : start + _TERMS_IN_A_BRACKET]), ")") for start in starts])
    return [*terms[0], *(line for term in terms[1:] for line in enclosed("+ ", term))]


def cast(value: Lines, to_type: str) -> Lines:
    """Give an expression a type."""
    return enclosed("CAST(", value, f" AS {to_type})")


def comment(text: str, hanging: str = "") -> Lines:
    """Write a comment that no text can end early. `hanging` indents its lines after the first."""
    printable = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return textwrap.wrap(printable, _WIDTH + 15, initial_indent="-- ", subsequent_indent=f"-- {hanging}") or ["--"]
