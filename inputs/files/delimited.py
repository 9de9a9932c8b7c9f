"""Delimited text to a grid of text cells, indexed by line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from treetune.inputs.cells import TEXT
from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import ExpectedNames, Grid, is_wide
from treetune.inputs.files.limits import MAX_COLUMNS, check_not_mostly_empty, check_shape, check_table_fits

_SEPARATORS = "\t;|, "  # a comma or a space is the likeliest to stand inside a cell, so they come last
_DECLARED_SEPARATOR = re.compile(r'\s*"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)  # Excel's first line
_SNIFFED_ROWS = 60
_SNIFFED_CHARACTERS = 1_000_000
_AGREEING_ROWS = 0.7
_LONGEST_CELL = 2**24


class _Fit(NamedTuple):
    """How well a separator splits the first lines. The greater fits better."""

    n_wanted_names: int
    is_even: bool


def split(text: str, separator: str | None, names: ExpectedNames, source: object) -> Grid:
    """Split text into cells.

    Args:
        text: The whole file.
        separator: What stands between cells, or None to find it.
        names: What is known of the columns.
        source: What messages call the file.
    """
    text = _with_plain_line_ends(text.removeprefix("\ufeff").removesuffix("\x1a"))
    if not text or text.isspace():
        raise InputError(f"{source} is empty. A table needs a header line and rows.")
    first_line = 1
    declared = _DECLARED_SEPARATOR.match(text)
    if declared:
        separator = separator or declared[1]
        text = text[declared.end() :]
        first_line += declared[0].count("\n")
    separator = separator or _sniff_separator(text[:_SNIFFED_CHARACTERS], names)
    if text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    check_not_mostly_empty(text, separator, source)
    text = _without_comma_padding(text, separator)

    head = list(islice(_rows(text[:_SNIFFED_CHARACTERS], separator), _SNIFFED_ROWS))
    if len(text) > _SNIFFED_CHARACTERS and 1 < len(head) < _SNIFFED_ROWS:
        head.pop()  # it was cut off
    width = max(map(len, head), default=1)
    check_shape(1, width, source)
    check_table_fits(text.count(separator) // max(width - 1, 1), width, source)
    cells = _split_even(text, separator, width) if all(len(row) == width for row in head) else None
    if cells is None:
        return _split_ragged(text, separator, first_line, source)
    lines = pd.RangeIndex(first_line, first_line + len(cells), name="line")
    return Grid(cells.set_axis(lines), separator, blank_lines=first_line + _blank_lines(text))


def find_separator(head: str, names: ExpectedNames) -> str:
    """Return the separator that `split` would find in a file that begins with `head`."""
    head = head.removeprefix("\ufeff")
    declared = _DECLARED_SEPARATOR.match(head)
    return declared[1] if declared else _sniff_separator(head[:_SNIFFED_CHARACTERS], names)


def records(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Join the lines that a quoted cell spans, so that each text that is yielded is one row."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    for _ in _rows_of_lines(noted(), separator):
        yield "".join(taken)
        taken.clear()


def _blank_lines(text: str) -> NDArray[np.intp]:
    """Find the lines, counted from 0, that have no character. Arrow reads them as rows of empty cells."""
    if "\n\n" not in text:
        return np.empty(0, dtype=np.intp)
    ends = np.flatnonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n"))
    return np.flatnonzero(np.diff(ends, prepend=-1) == 1)


def _with_plain_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _without_comma_padding(text: str, separator: str) -> str:
    """Drop the commas that end each line of a file that was saved again as comma-separated."""
    first_line = text[: text.find("\n") + 1]
    if separator in ";\t|" and re.search(rf"^[^\n]*\{separator}[^\n]*,$", first_line, re.MULTILINE):
        return re.sub(r"(?<!,),+$", "", text, flags=re.MULTILINE)
    return text


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return _rows_of_lines(io.StringIO(text), separator)


def _rows_of_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def _sniff_separator(sample: str, names: ExpectedNames) -> str:
    """Find the separator that brings out the wanted names or, failing that, splits the lines evenly."""
    fits = {separator: _fit(sample, separator, names) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    stands_out = fits[best].is_even or len(set(fits.values())) > 2 or fits[best] > fits[","]
    return best if stands_out else ","


def _fit(sample: str, separator: str, names: ExpectedNames) -> _Fit:
    rows = [row for row in islice(_rows(sample, separator), _SNIFFED_ROWS) if row]
    n_rows_by_width = Counter(len(row) for row in rows if len(row) > 1)
    n_agreeing = max(n_rows_by_width.values(), default=0)
    is_even = n_agreeing > 0 and n_agreeing >= min(_AGREEING_ROWS * len(rows), len(rows) - 1)
    if separator == " " and not (is_even and n_agreeing == len(rows) and "," not in sample):
        return _Fit(0, False)  # the spaces stand between words
    could_be_header = [row for row in rows if len(row) > 1 or len(names.wanted) == 1]
    return _Fit(max(map(names.count_in, could_be_header), default=0), is_even)


def _split_even(text: str, separator: str, width: int) -> pd.DataFrame | None:
    """Split a file that has one full row on each line with Arrow, which is many times faster. None for any other."""
    if separator == " " or f'{separator} "' in text:
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**22, 400 * width)),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    n_lines = text.count("\n") + (0 if text.endswith("\n") else 1)
    if table.num_rows != n_lines:
        return None
    if is_wide(table.num_rows, width):  # pandas holds objects as one block, and Arrow's text as one for each column
        joined = pa.chunked_array([chunk for column in table.columns for chunk in column.chunks])
        return pd.DataFrame(joined.to_numpy().reshape(width, -1).T, dtype=object)
    return table.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis="columns")


def _split_ragged(text: str, separator: str, first_line: int, source: object) -> Grid:
    reader = _rows(text, separator)
    rows = []
    lines = [first_line]  # where each row starts, and where the next would
    width = 0
    for row in reader:
        while len(row) > MAX_COLUMNS and not row[-1]:
            row.pop()
        rows.append(row)
        lines.append(first_line + reader.line_num)  # type: ignore[attr-defined]
        width = max(width, len(row))
        check_shape(len(rows), width, source, most_cells=10 * len(text) + 10**6)
    if lines[-1] - lines[-2] > 1 and text.count('"') % 2:
        raise InputError(f"{source} has a quotation mark on line {lines[-2]} that is never closed. Close or remove it.")
    index = pd.Index(lines[:-1], name="line")
    dtype = object if is_wide(len(rows), width) else TEXT
    cells = pd.DataFrame([row + [""] * (width - len(row)) for row in rows], index=index, dtype=dtype)
    return Grid(cells, separator, pd.Series(list(map(len, rows)), index=index))
