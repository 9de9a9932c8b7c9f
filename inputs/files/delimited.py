"""Delimited text to a grid of text cells, indexed by line."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from treetune.inputs.errors import InputError
from treetune.inputs.files.headers import Grid, Names
from treetune.inputs.files.limits import MAX_COLUMNS, check_shape, check_table_fits

_SEPARATORS = "\t;|, "  # a comma or a space is the likeliest to stand inside a cell, so they come last
_SNIFFED_ROWS = 60
_SNIFFED_CHARACTERS = 1_000_000
_AGREEING_ROWS = 0.7
_LONGEST_CELL = 2**24
_WESTERN_ENCODING = "cp1252"
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_TEXT = pd.StringDtype("pyarrow", np.nan)


def decode(content: bytes, encoding: str | None, source: object) -> str:
    encoding = encoding or next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    try:
        text = content.decode(encoding) if encoding else _guess_text(content)
    except (LookupError, UnicodeDecodeError) as error:
        raise InputError(f"{source} cannot be read as {encoding}: {error}. Give another --encoding.") from None
    if text is None or "\0" in text:
        raise InputError(f"{source} is not a table. Give CSV, TSV, Parquet or xlsx, or name its --encoding.")
    return text


def _guess_text(content: bytes) -> str | None:
    if b"\0" not in content:
        try:
            return content.decode("utf-8")
        except UnicodeDecodeError:
            pass
    guesses = charset_normalizer.from_bytes(content)
    if (best := guesses.best()) is None:
        return None
    # A few accents fit many code pages equally well, and this is the one that spreadsheets write most.
    tied = [name for guess in guesses if guess.chaos <= best.chaos for name in guess.could_be_from_charset]
    return content.decode(_WESTERN_ENCODING) if _WESTERN_ENCODING in tied else str(best)


def split(text: str, separator: str | None, names: Names, source: object) -> Grid:
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise InputError(f"{source} is empty. A table needs a header line and rows.")
    first_line = 1
    if declared := re.match(r'\s*"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        separator, text, first_line = separator or declared[1], text[declared.end() :], 1 + declared[0].count("\n")
    separator = separator or _sniff(text[:_SNIFFED_CHARACTERS], names)
    if separator in ";\t|" and re.search(rf"^[^\n]*\{separator}[^\n]*,$", text[: text.find("\n") + 1], re.MULTILINE):
        text = re.sub(r"(?<!,),+$", "", text, flags=re.MULTILINE)  # padding, from being saved again with commas
    head = list(islice(_rows(text[:_SNIFFED_CHARACTERS], separator), _SNIFFED_ROWS))
    check_shape(1, width := max(map(len, head), default=1), source)
    check_table_fits(text.count(separator) // max(width - 1, 1), width, source)
    cells = _split_even(text, separator, width) if all(len(row) == width for row in head) else None
    if cells is not None:
        return Grid(cells.set_axis(pd.RangeIndex(first_line, first_line + len(cells), name="line")), separator)
    return _split_ragged(text, separator, first_line, source)


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = map(str.strip, io.StringIO(text)) if separator == " " else io.StringIO(text)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _sniff(sample: str, names: Names) -> str:
    """The separator that brings out the wanted names or, failing that, splits the lines evenly."""
    scores = {}
    for separator in _SEPARATORS:
        rows = [row for row in islice(_rows(sample, separator), _SNIFFED_ROWS) if row]
        widths = Counter(map(len, rows))
        width = max((width for width in widths if width > 1), key=lambda width: (widths[width], width), default=1)
        is_even = width > 1 and widths[width] >= min(_AGREEING_ROWS * len(rows), len(rows) - 1)
        n_named = max((names.count_in(row) for row in rows if len(row) > 1 or len(names.wanted) == 1), default=0)
        is_spacing = separator == " " and not (is_even and widths[width] == len(rows) and "," not in sample)
        scores[separator] = (0, False) if is_spacing else (n_named, is_even)
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][1] or len(set(scores.values())) > 2 or scores[best] > scores[","] else ","


def _split_even(text: str, separator: str, width: int) -> pd.DataFrame | None:
    """Arrow is many times faster, for a file with a row on each line. None for any other."""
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
    if table.num_rows != text.count("\n") + (not text.endswith("\n")):
        return None
    return table.to_pandas(types_mapper=lambda _: _TEXT).set_axis(range(width), axis="columns")


def _split_ragged(text: str, separator: str, first_line: int, source: object) -> Grid:
    reader, rows, lines, width = _rows(text, separator), [], [first_line], 0
    for row in reader:
        while len(row) > MAX_COLUMNS and not row[-1]:
            row.pop()
        rows.append(row)
        lines.append(first_line + reader.line_num)  # type: ignore[attr-defined]
        check_shape(len(rows), width := max(width, len(row)), source, most_cells=10 * len(text) + 10**6)
    if lines[-1] - lines[-2] > 1 and text.count('"') % 2:
        raise InputError(f"{source} has a quotation mark on line {lines[-2]} that is never closed. Close or remove it.")
    index = pd.Index(lines[:-1], name="line")
    cells = pd.DataFrame([row + [""] * (width - len(row)) for row in rows], index=index, dtype=_TEXT)
    return Grid(cells, separator, pd.Series(list(map(len, rows)), index=index))
