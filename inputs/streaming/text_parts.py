"""A file of delimited text as a series of small ones.

Each has the file's first lines before its own, and a few of the next after them. The rules that find the header, a
row of units or a footer then decide on each part as they would on the whole.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import BinaryIO

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.files import delimited
from treetune.inputs.files.content import choose_encoding, undecodable_error
from treetune.inputs.files.grid import SEARCHED_ROWS, ExpectedNames, Grid

PART_ROWS = 50_000
PART_CHARACTERS = 2**22
_HEAD_RECORDS = 3 * SEARCHED_ROWS
_SAMPLE_BYTES = 2**20
_LONGEST_LINE = 2**26


@dataclass(frozen=True)
class TextPart:
    """The cells of one part with those around it, indexed by their lines in the file, and which lines are its own."""

    grid: Grid
    first_line: int
    last_line: int


def text_parts(
    stream: BinaryIO, dialect: Dialect, names: ExpectedNames, source: object, notes: list[str]
) -> Iterator[TextPart]:
    """Split a seekable stream. The other arguments are those of `delimited.split` and `decode_text`."""
    encoding = choose_encoding(_telling_sample(stream), dialect.encoding, notes)
    stream.seek(0)
    try:
        lines = _lines(io.TextIOWrapper(stream, encoding), source)
        first_lines = list(islice(lines, SEARCHED_ROWS))
        separator = dialect.separator or delimited.find_separator("".join(first_lines), names)
        records = delimited.records(chain(first_lines, lines), separator)
        head = "".join(islice(records, _HEAD_RECORDS + (dialect.header or 0)))
        n_head_lines = head.count("\n")
        n_before = 0  # lines between the head and the part
        for own, following in _with_following(records):
            grid = delimited.split(head + own + following, separator, names, source)
            last_line = n_head_lines + n_before + own.count("\n") + (0 if following else 1)
            first_line = n_head_lines + n_before + 1 if n_before else 1
            yield TextPart(_renumbered(grid, n_head_lines, n_before), first_line, last_line)
            n_before += own.count("\n")
    except (LookupError, UnicodeDecodeError) as error:
        raise undecodable_error(source, encoding, error) from None


def _telling_sample(stream: BinaryIO) -> bytes:
    """Return the first lines that tell encodings apart. Those of plain ASCII do not."""
    while block := stream.read(_SAMPLE_BYTES):
        if b"\0" in block:  # two or four bytes a character, so a line's end is no place to cut
            return block
        block += stream.readline(_SAMPLE_BYTES)
        if not block.isascii():
            return block
    return b" "


def _lines(text: io.TextIOWrapper, source: object) -> Iterator[str]:
    for line in iter(partial(text.readline, _LONGEST_LINE), ""):
        if len(line) == _LONGEST_LINE or "\0" in line:
            raise InputError(f"{source} is not a table. Give CSV, TSV, Parquet or xlsx, or name its --encoding.")
        yield line


def _with_following(records: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Yield each part's text, and the start of the next. The last part has none."""
    following: list[str] = []
    while True:
        own = following
        size = 0
        for record in islice(records, PART_ROWS):
            own.append(record)
            size += len(record)
            if size > PART_CHARACTERS:
                break
        following = list(islice(records, SEARCHED_ROWS))
        if len(following) < SEARCHED_ROWS:
            yield "".join(own + following), ""
            return
        yield "".join(own), "".join(following)


def _renumbered(grid: Grid, n_head_lines: int, n_skipped: int) -> Grid:
    lines = grid.cells.index
    lines = lines.where(lines <= n_head_lines, lines + n_skipped)
    widths = None if grid.widths is None else grid.widths.set_axis(lines)
    return Grid(grid.cells.set_axis(lines), grid.separator, widths, lines[grid.is_blank(grid.cells.index)].to_numpy())
