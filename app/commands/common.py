"""Options and output that several commands share."""

import io
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, TextIO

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
def writing_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file for a command's output, which appears whole or not at all, or else raise an `InputError`."""
    target = path.expanduser().resolve()
    is_device = target.exists() and not target.is_file()
    draft = path if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        if not is_device:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        if not is_device and draft.exists():
            draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Do as `writing_bytes`, for text."""
    with writing_bytes(path) as binary, io.TextIOWrapper(binary, encoding="utf-8", newline="") as file:
        yield file


def require_page_name(out: Path | None) -> None:
    """Refuse a name for a page that does not end as one."""
    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is an HTML page, so its name must end in .html, unlike {out}.")


def complain(message: object, label: str = "Error") -> None:
    """Print a message to stderr, without secrets or control characters."""
    from treetune.display import printable

    print(f"{label}: {printable(redacted(str(message)))}", file=sys.stderr)
