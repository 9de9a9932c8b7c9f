"""What a user may say about a table's file, to overrule a guess or settle what is ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from treetune.inputs.errors import InputError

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

    def __post_init__(self) -> None:
        """A program may give what a job file may."""
        object.__setattr__(self, "header", header_line(self.header))
        gaps = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "missing", tuple(map(str, gaps)))
        for name, options in {"decimal": get_args(Decimal), "date_order": get_args(DateOrder)}.items():
            if getattr(self, name) not in (None, *options):
                raise InputError(f"{name} must be {' or '.join(map(repr, options))}, not {getattr(self, name)!r}.")


def header_line(given: object) -> object:
    return NO_HEADER if given is not None and str(given).lower() in ("none", "no", "false") else given
