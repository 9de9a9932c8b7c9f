"""What a user may say about a table's file, to overrule a guess or settle what is ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]
NO_HEADER = 0


@dataclass(frozen=True)
class Dialect:
    """What is None is found out."""

    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    """The line that holds the names, counted from 1, or `NO_HEADER`."""
    sheet: str | None = None
    decimal: Decimal | None = None
    """For numbers that could be read either way, such as 1.234."""
    date_order: DateOrder | None = None
    missing: Sequence[str] = ()
    """More spellings of a gap, such as -200."""
