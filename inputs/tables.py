"""Table files to frames. Text files stay text here: `columns` decides what each cell means."""

import csv
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa

from treetune.inputs.cells import fold_text
from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, TooLargeError, listing
from treetune.inputs.files import delimited, progress
from treetune.inputs.files.content import decode_text
from treetune.inputs.files.extraction import extract_table
from treetune.inputs.files.grid import ExpectedNames, Grid, default_name
from treetune.inputs.files.limits import check_table_fits
from treetune.inputs.files.packing import ZIP, read_bytes
from treetune.inputs.files.workbooks import read_sheet
from treetune.inputs.frames import parquet
from treetune.inputs.frames.conversion import as_pandas, has_unused_index, is_frame, with_usual_types

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_FORMAT_ERRORS = (csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ParseError)
NOT_TEXT = (parquet.PARQUET, ZIP, _OLD_EXCEL)
"""The first four bytes of the other formats."""


@dataclass(frozen=True)
class TableFile:
    """A table's file, with what cannot be told from it. It may stand wherever the path of a table may.

    Args:
        path: Where the file is.
        dialect: How it is written.
    """

    path: str | Path
    dialect: Dialect = field(default_factory=Dialect)


@dataclass(frozen=True)
class RawTable:
    """A table's cells before any is interpreted, and how its file was read."""

    cells: pd.DataFrame
    """With distinct text column names, and an index that says where each row stood."""
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None
    notes: tuple[str, ...] = ()
    """What was skipped or chosen."""
    other_parts: "OtherParts | None" = None
    """The way to the rest of its file, if it may be only a part."""
    stored: pa.RecordBatch | None = None
    """The same rows with the types that a Parquet file gives them."""
    is_typed: bool = False
    """Whether it is a frame's or a Parquet file's, in which 1 and "1" differ."""
    has_unused_index: bool = False

    def as_typed(self, name: str) -> Any:
        """Return a column's cells untouched. pandas alone would round a Parquet file's long ids beside a gap."""
        if self.stored is not None and name in self.stored.schema.names:
            return pd.arrays.ArrowExtensionArray(self.stored[name])
        return self.cells[name].array


TableSource: TypeAlias = str | Path | pd.DataFrame | TableFile | RawTable
"""A frame may also be one of Arrow or polars."""


class OtherParts:
    """What a whole file shows of how its columns are written, looked up only when one part leaves that open."""

    def __init__(self, read: Callable[[], Iterator[RawTable]]) -> None:
        self._read = read
        self._shown: dict[str, frozenset[str]] = {}

    def shown(self, name: str, shown_by: Callable[[pd.Series], Iterable[str]]) -> frozenset[str]:
        """Return what `shown_by` finds in the column `name`, in the first part where it finds anything."""
        if name not in self._shown:
            found = (frozenset(shown_by(part.cells[name])) for part in self._read())
            self._shown[name] = next(filter(None, found), frozenset())
        return self._shown[name]


def read_table(source: TableSource, names: ExpectedNames | None = None) -> RawTable:
    """Read a frame or a file.

    Args:
        source: A frame, or a file of delimited text, Parquet or xlsx, perhaps packed; or a folder of Parquet.
        names: What is known of the columns.

    Raises:
        InputError: It is no table, is ambiguous, or is over a limit.
    """
    if isinstance(source, RawTable):
        return source
    if is_frame(source):
        return typed_table(as_pandas(source), Dialect())
    file = TableFile(source) if isinstance(source, str | Path) else source
    if not isinstance(file, TableFile):
        raise InputError(f"A table is a DataFrame or the path of a file, not {type(source).__name__}.")
    path = Path(file.path).expanduser()
    with as_input_errors(path):
        return _read_file(path, file.dialect, names or ExpectedNames())


def read_text_table(text: str, source: str, names: ExpectedNames | None = None) -> RawTable:
    """Read a request as `read_table` reads a CSV file that holds it, but leave out no row that may be data.

    Args:
        text: Delimited text.
        source: What messages call it.
        names: What is known of the columns.

    Raises:
        InputError: It is no table, is ambiguous, or is over a limit.
    """
    names = replace(names or ExpectedNames(), answers_every_row=True, refuses_doubt=True)
    with as_input_errors(source):
        return table_in(delimited.split(text, None, names, source), Dialect(), names, source, [])


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """Find the column called `name` or, failing that, the only one that differs in case and spacing."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if fold_text(column) in (fold_text(name), default_name(name))]
    if not alike:
        alike = [column for column in frame.columns if _without_spacing(column) == _without_spacing(name)]
    return alike[0] if len(alike) == 1 else None


def _without_spacing(name: str) -> str:
    return fold_text(name).replace("_", "").replace(" ", "")


@contextmanager
def as_input_errors(source: object) -> Iterator[None]:
    """Turn what goes wrong while `source` is read into an `InputError` that names it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check the path.") from None
    except InputError:
        raise
    except MemoryError:
        raise TooLargeError(f"{source} does not fit in memory. Use a sample of its rows.") from None
    except (OSError, EOFError, ValueError, KeyError, NotImplementedError, *_FORMAT_ERRORS) as error:
        raise InputError(f"{source} cannot be read as a table: {str(error).strip()}") from error


def _read_file(path: Path, dialect: Dialect, names: ExpectedNames) -> RawTable:
    progress.begin(f"Reading {path.name}")
    if path.is_dir():
        files = parquet.parquet_files(path)
        if not files:
            raise InputError(f"{path} is a folder, and not one of Parquet files. Give CSV, TSV, Parquet or xlsx.")
        return typed_table(parquet.read_folder(path, files), dialect)
    content = read_bytes(path)
    if content.startswith(parquet.PARQUET):
        return typed_table(parquet.read_file(content, path), dialect)
    if content.startswith(_OLD_EXCEL):
        raise InputError(f"{path} is in Excel's old format, or has a password. Save it as xlsx or CSV.")
    notes: list[str] = []
    if content.startswith(ZIP):
        grid = read_sheet(content, dialect.sheet, names, path, notes)
    else:
        text = decode_text(content, dialect.encoding, path, notes)
        del content  # a large file is not held twice while it is split
        grid = delimited.split(text, dialect.separator, names, path)
    return table_in(grid, dialect, names, path, notes)


def typed_table(frame: pd.DataFrame, dialect: Dialect, n_rows_before: int = 0) -> RawTable:
    """Return the cells of a frame, or of a Parquet file, with a named index among the columns."""
    check_table_fits(len(frame), len(frame.columns), "The frame")
    rows = pd.RangeIndex(n_rows_before + 1, n_rows_before + len(frame) + 1, name="row")
    cells = _with_distinct_names(with_usual_types(frame).set_axis(rows))
    return RawTable(cells, dialect, is_typed=True, has_unused_index=has_unused_index(frame))


def table_in(grid: Grid, dialect: Dialect, names: ExpectedNames, source: object, notes: list[str]) -> RawTable:
    """Find the header and the data among a file's cells. `notes` gains what is skipped."""
    names = replace(names, gaps=(*names.gaps, *dialect.missing))
    cells = extract_table(grid, dialect.header, names, source, notes)
    return RawTable(_with_distinct_names(cells), dialect, grid.separator, tuple(notes))


def _with_distinct_names(cells: pd.DataFrame) -> pd.DataFrame:
    names = [str(name) for name in cells.columns]
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    return cells.set_axis(names, axis="columns")
