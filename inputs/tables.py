"""Table files to frames. Text files stay text here: `columns` decides what each cell means."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import charset_normalizer
import pandas as pd

from treetune.inputs.errors import InputError, listing

TableSource: TypeAlias = str | Path | pd.DataFrame

_SEPARATORS = ",\t;|"
_SNIFFED_ROWS = 50
_SNIFFED_CHARACTERS = 1_000_000
_WESTERN_ENCODING = "cp1252"


def read_table(source: TableSource) -> pd.DataFrame:
    """A frame with distinct text column names, whose index says where each row stood in `source`."""
    if isinstance(source, pd.DataFrame):
        frame = source.set_axis(pd.RangeIndex(1, len(source) + 1, name="row"))
    elif isinstance(source, str | Path):
        frame = _read_file(Path(source).expanduser())
    else:
        raise InputError(f"A table is a DataFrame or the path of a file, not {type(source).__name__}.")
    frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    repeated = [name for name, count in Counter(frame.columns).items() if count > 1]
    if repeated:
        raise InputError(f"More than one column is named {listing([*map(repr, repeated)])}. Rename them.")
    return frame


def read_text_table(text: str, source: str) -> pd.DataFrame:
    """As `read_table` reads a CSV file that holds `text`. Messages call it `source`."""
    try:
        return read_table(_read_text(text.removeprefix("\ufeff"), source))
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{source} cannot be read as a table: {str(error).strip()}") from error


def places(rows: pd.Index) -> str:
    """Where rows of a `read_table` frame stood, such as "lines 4, 9"."""
    return f"{rows.name or 'row'}{'s' if len(rows) > 1 else ''} {listing(rows.tolist(), 5)}"


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """The column called `name` or, failing that, the only one that differs in case and outer spaces."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if column.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _read_file(path: Path) -> pd.DataFrame:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a table file: CSV, TSV, Parquet or xlsx.")
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content.startswith(b"PAR1"):
            return read_table(pd.read_parquet(io.BytesIO(content)))
        if content.startswith(b"PK\x03\x04"):
            cells = pd.read_excel(io.BytesIO(content), header=None, dtype=object, na_filter=False)
            return _name_columns(cells, path)
        return _read_text(_decode(content, path), path)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, csv.Error, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def _decode(content: bytes, path: Path) -> str:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16")
    if b"\0" in content:
        raise InputError(f"{path} is not a table. Give CSV, TSV, Parquet or xlsx.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        guesses = charset_normalizer.from_bytes(content)
    best = guesses.best()
    if best is None:
        raise InputError(f"The encoding of {path} is unknown. Save it as UTF-8.")
    # A few accents fit many code pages equally well, and this is the one that spreadsheets write most.
    tied = [name for guess in guesses if guess.chaos <= best.chaos for name in guess.could_be_from_charset]
    return content.decode(_WESTERN_ENCODING) if _WESTERN_ENCODING in tied else str(best)


def _read_text(text: str, path: Path | str) -> pd.DataFrame:
    body = text.lstrip("\r\n")
    if not body.strip():
        raise InputError(f"{path} is empty. A table needs a header line and rows.")
    if declared := re.match(r"sep=(.)\r?\n", body):
        separator, body = declared[1], body[declared.end() :]
    else:
        separator = _sniff_separator(body[:_SNIFFED_CHARACTERS])
    cells = pd.read_csv(io.StringIO(body), sep=separator, header=None, dtype=str, na_filter=False)
    first_line = 1 + text[: len(text) - len(body)].count("\n")
    lines = [number for number, line in enumerate(body.split("\n"), first_line) if line.strip(" \r")]
    # Line breaks inside cells put lines and rows out of step, and then rows are counted.
    return _name_columns(cells, path, pd.Index(lines, name="line") if len(lines) == len(cells) else None)


def _sniff_separator(sample: str) -> str:
    """The separator that splits the most lines into as many cells as the header."""

    def agreement(separator: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(sample, newline=None), delimiter=separator)
        widths = [len(row) for row in islice(rows, _SNIFFED_ROWS)]
        return (widths.count(widths[0]), widths[0]) if widths[0] > 1 else (0, 0)

    return max(_SEPARATORS, key=agreement)


def _name_columns(cells: pd.DataFrame, path: Path | str, lines: pd.Index | None = None) -> pd.DataFrame:
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row") if lines is None else lines
    filled = cells.notna() & (cells != "")
    # Empty rows around the table are a spreadsheet's padding. One inside it is owed its line of predictions.
    has_values = filled.any(axis="columns")
    cells = cells.loc[has_values.cummax() & has_values[::-1].cummax()[::-1], filled.any(axis="index")]
    if len(cells) < 2:
        raise InputError(f"{path} has no rows. A table needs a header line and rows below it.")
    names = [str(name) or f"column {place}" for place, name in enumerate(cells.iloc[0], start=1)]
    return cells.iloc[1:].set_axis(names, axis="columns")
