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
    """How a table's file is written. Whatever is None is found out from the file.

    Args:
        separator: What stands between the cells of a text file.
        encoding: That of a text file, by any name that Python knows.
        header: The line that holds the names, counted from 1. 0 or "none" says that there is no header.
        sheet: The name of the sheet to read from a workbook.
        decimal: The decimal mark, "." or ",", for numbers that could be read either way, such as 1.234.
        date_order: "dmy" or "mdy", for dates that could be read either way, such as 01/02/2024.
        missing: More spellings of a gap, such as -200.
        strays_as_gaps: Whether any other word among numbers or dates is a gap too, with a warning.

    Raises:
        InputError: `decimal` or `date_order` is none of its options.
    """

    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    missing: Sequence[str] = ()
    strays_as_gaps: bool = False

    def __post_init__(self) -> None:
        """Take the values in every form that a job file may give them."""
        object.__setattr__(self, "header", header_line(self.header))
        gaps = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "missing", tuple(map(str, gaps)))
        for name, options in {"decimal": get_args(Decimal), "date_order": get_args(DateOrder)}.items():
            given = getattr(self, name)
            if given not in (None, *options):
                raise InputError(f"{name} must be {' or '.join(map(repr, options))}, not {given!r}.")


def header_line(given: object) -> object:
    """Turn the words for "no header" into `NO_HEADER`, and leave any other value as it is."""
    return NO_HEADER if given is not None and str(given).lower() in ("none", "no", "false") else given
