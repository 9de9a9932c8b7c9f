"""A table as parts of bounded size, which together are what `read_table` gives."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from treetune.inputs import tables
from treetune.inputs.files.content import GZIP
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.files.limits import check_packing_ratio, check_shape
from treetune.inputs.streaming.text_parts import PART_ROWS, text_parts
from treetune.inputs.tables import OtherParts, RawTable, TableFile, TableSource

WHOLE_BYTES = 2**19
"""A text file up to this size is read in one piece."""
_PART_CELLS = 1_000_000
_PARQUET_BUFFER_BYTES = 2**16


class TablePart(NamedTuple):
    """Some rows of a table, and the share of the file that has been read with them."""

    table: RawTable
    progress: float


def read_parts(source: TableSource, names: ExpectedNames) -> Iterator[TablePart]:
    """Yield a table's rows in their order, in at least one part. A frame, a workbook and a pipe are one part.

    Raises:
        InputError: It is no table, is ambiguous, or is over a limit. That may show only in a later part.
    """
    file = TableFile(source) if isinstance(source, str | Path) else source
    if not isinstance(file, TableFile) or not Path(file.path).expanduser().is_file():
        yield TablePart(tables.read_table(source, names), 1.0)
        return
    read = partial(_file_parts, replace(file, path=Path(file.path).expanduser()), names)
    other_parts = OtherParts(lambda: (part.table for part in read()))
    for part in read():
        yield part._replace(table=replace(part.table, other_parts=other_parts))


def _file_parts(file: TableFile, names: ExpectedNames) -> Iterator[TablePart]:
    path = Path(file.path)
    size = path.stat().st_size
    with tables.as_input_errors(path), path.open("rb") as raw, ExitStack() as unpacking:
        is_packed = raw.peek().startswith(GZIP)
        stream = cast(BinaryIO, unpacking.enter_context(gzip.open(raw)) if is_packed else raw)
        start = stream.read(4)
        stream.seek(0)
        if start == tables.PARQUET and not is_packed:
            yield from _parquet_parts(path, file)
        elif size <= WHOLE_BYTES or start in tables.NOT_TEXT:
            yield TablePart(tables.read_table(file, names), 1.0)
        else:
            notes: list[str] = []
            for part in text_parts(stream, file.dialect, names, path, notes):
                is_open = not stream.closed  # after its last line, the decoder has closed it
                if is_open:
                    check_packing_ratio(stream.tell(), raw.tell(), path)
                table = tables.table_in(part.grid, file.dialect, names, path, list(notes))
                lines = table.cells.index
                own = table.cells.iloc[lines.searchsorted(part.first_line) : lines.searchsorted(part.last_line + 1)]
                yield TablePart(replace(table, cells=own), raw.tell() / size if is_open else 1.0)


def _parquet_parts(path: Path, file: TableFile) -> Iterator[TablePart]:
    with pyarrow.parquet.ParquetFile(path, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as parquet:
        n_rows = parquet.metadata.num_rows
        n_columns = parquet.metadata.num_columns
        check_shape(1, n_columns, path)
        batches = parquet.iter_batches(min(PART_ROWS, _PART_CELLS // max(n_columns, 1)), use_threads=False)
        n_read = 0
        for batch in batches if n_rows else [pa.RecordBatch.from_pylist([], parquet.schema_arrow)]:
            cells = tables.arrow_cells(pa.Table.from_batches([batch]))
            cells = _with_counted_index(cells.set_axis(cells.index + n_read), parquet.schema_arrow)
            n_read += len(cells)
            yield TablePart(RawTable(cells, file.dialect, stored=batch), n_read / n_rows if n_rows else 1.0)


def _with_counted_index(cells: pd.DataFrame, schema: pa.Schema) -> pd.DataFrame:
    """Add a named index that pandas has stored as only its start and step, and restores only for a whole file."""
    for place, index in enumerate((schema.pandas_metadata or {}).get("index_columns", ())):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in cells:
            cells.insert(place, str(index["name"]), index["start"] + index["step"] * (cells.index - 1))
    return cells
