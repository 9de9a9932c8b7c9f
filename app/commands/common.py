"""Options and output that several commands share."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

from treetune.inputs.errors import InputError
from treetune.search.system.redaction import redacted

STARTED = time.time()
"""A budget counts from here."""

ModelName = Annotated[str, Argument(metavar="MODEL", help="JOB, JOB:PICK, models:/NAME@ALIAS or a folder.")]
Json = Annotated[bool, Option("--json", help="Print the result to stdout as one JSON object.")]
BaseScore = Annotated[
    float | None, Option(metavar="X", help="Give a scorecard whole points, with X at the base odds. Default: 600.")
]
PointsToDouble = Annotated[
    float | None, Option(metavar="X", help="The whole points that double the odds. Default: 20.")
]
BaseOdds = Annotated[float | None, Option(metavar="X", help="The odds at the base score, as X to 1. Default: 50.")]
Favour = Annotated[
    str | None, Option(metavar="LABEL", help="The class that a higher score favours. Default: the likelier one.")
]


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Open a text file for a command's output. A failure to write it is the input's fault."""
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def complain(message: object, label: str = "Error") -> None:
    """Print a message to stderr, without secrets or control characters."""
    from treetune.display import printable

    print(f"{label}: {printable(redacted(str(message)))}", file=sys.stderr)
