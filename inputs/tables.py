"""Table files to frames. Text files stay text here: `columns` decides what each cell means."""

import csv
import gzip
import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow.parquet

from treetune.inputs.cells import folded
from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files import delimited
from treetune.inputs.files.headers import Grid, Names, to_table, unnamed
from treetune.inputs.files.limits import MAX_FILE_BYTES, check_table_fits, check_unpacked_size
from treetune.inputs.files.workbooks import read_sheet

_BLOCK_BYTES = 2**24
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class TableFile:
    """A file, with what cannot be told from it. It may stand wherever the path of a table may."""

    path: str | Path
    dialect: Dialect = field(default_factory=Dialect)


TableSource: TypeAlias = str | Path | pd.DataFrame | TableFile


@dataclass(frozen=True)
class RawTable:
    cells: pd.DataFrame
    """With distinct text column names, and an index that says where each row stood."""
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None
    notes: tuple[str, ...] = ()
    """What was skipped or chosen."""


def read_table(source: TableSource, names: Names | None = None) -> RawTable:
    if isinstance(source, pd.DataFrame):
        check_table_fits(len(source), len(source.columns), "The frame")
        return _checked(RawTable(source.set_axis(pd.RangeIndex(1, len(source) + 1, name="row"))))
    file = TableFile(source) if isinstance(source, str | Path) else source
    if not isinstance(file, TableFile):
        raise InputError(f"A table is a DataFrame or the path of a file, not {type(source).__name__}.")
    with _blaming(path := Path(file.path).expanduser()):
        return _read_file(path, file.dialect, names or Names())


def read_text_table(text: str, source: str, names: Names | None = None) -> RawTable:
    """As `read_table` reads a CSV file that holds `text`. Messages call it `source`."""
    with _blaming(source):
        return _from_grid(
            delimited.split(text, None, names or Names(), source), Dialect(), names or Names(), source, []
        )


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """The column called `name` or, failing that, the only one that differs in case and spacing."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if folded(column) in (folded(name), unnamed(name))]
    alike = alike or [column for column in frame.columns if _squeezed(column) == _squeezed(name)]
    return alike[0] if len(alike) == 1 else None


def _squeezed(name: str) -> str:
    return folded(name).replace("_", "").replace(" ", "")


@contextmanager
def _blaming(source: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check the path.") from None
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{source} does not fit in memory. Use a sample of its rows.") from None
    except (OSError, EOFError, ValueError, KeyError, csv.Error, zlib.error, zipfile.BadZipFile, ParseError) as error:
        raise InputError(f"{source} cannot be read as a table: {str(error).strip()}") from error


def _read_file(path: Path, dialect: Dialect, names: Names) -> RawTable:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a table file: CSV, TSV, Parquet or xlsx.")
    content, notes = _content(path), list[str]()
    if content.startswith(b"PAR1"):
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        check_table_fits(file.metadata.num_rows, file.metadata.num_columns, path)
        frame = file.read().to_pandas()
        named_index = [name for name in frame.index.names if name is not None and name not in frame]
        return RawTable(read_table(frame.reset_index(named_index) if named_index else frame).cells, dialect)
    if content.startswith(_OLD_EXCEL):
        raise InputError(f"{path} is in Excel's old format, or has a password. Save it as xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return _from_grid(read_sheet(content, dialect.sheet, names, path, notes), dialect, names, path, notes)
    text = delimited.decode(content, dialect.encoding, path)
    del content
    return _from_grid(delimited.split(text, dialect.separator, names, path), dialect, names, path, notes)


def _content(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {MAX_FILE_BYTES // 2**30} GiB, the limit. Save it as Parquet, or use a sample."
        )
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    with gzip.open(io.BytesIO(content)) as stream:  # measured first, and without keeping any of it
        while stream.read(_BLOCK_BYTES):
            check_unpacked_size(stream.tell(), len(content), path)
    return gzip.decompress(content)


def _from_grid(grid: Grid, dialect: Dialect, names: Names, source: object, notes: list[str]) -> RawTable:
    cells = to_table(grid, dialect.header, names, source, notes)
    return _checked(RawTable(cells, dialect, grid.separator, tuple(notes)))


def _checked(table: RawTable) -> RawTable:
    cells = table.cells.set_axis([str(name) for name in table.cells.columns], axis="columns")
    if repeated := [repr(name) for name, count in Counter(cells.columns).items() if count > 1]:
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    return RawTable(cells, table.dialect, table.separator, table.notes)
