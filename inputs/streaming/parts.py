"""A table as parts of bounded size, which together are what `read_table` gives."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import pyarrow as pa

from treetune.inputs import tables
from treetune.inputs.dialect import Dialect
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.files.limits import check_packing_ratio
from treetune.inputs.files.packing import other_archive, unpacker_for
from treetune.inputs.frames import parquet
from treetune.inputs.streaming.text_parts import PART_ROWS, text_parts
from treetune.inputs.tables import OtherParts, RawTable, TableFile, TableSource

WHOLE_BYTES = 2**19
"""A text file up to this size is read in one piece."""
_TELLING_BYTES = 512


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
    if not isinstance(file, TableFile) or not _can_be_read_twice(Path(file.path).expanduser()):
        yield TablePart(tables.read_table(source, names), 1.0)
        return
    read = partial(_file_parts, replace(file, path=Path(file.path).expanduser()), names)
    other_parts = OtherParts(lambda: (part.table for part in read()))
    for part in read():
        yield part._replace(table=replace(part.table, other_parts=other_parts))


def _can_be_read_twice(path: Path) -> bool:
    with tables.as_input_errors(path):
        return path.is_file() or (path.is_dir() and bool(parquet.parquet_files(path)))


def _file_parts(file: TableFile, names: ExpectedNames) -> Iterator[TablePart]:
    path = Path(file.path)
    size = path.stat().st_size
    with tables.as_input_errors(path), ExitStack() as opened:
        if path.is_dir():
            yield from _parquet_parts(path, parquet.parquet_files(path), file.dialect)
            return
        raw = opened.enter_context(path.open("rb"))
        unpack = unpacker_for(raw.peek())
        stream = cast(BinaryIO, opened.enter_context(unpack(raw)) if unpack else raw)
        start = stream.read(_TELLING_BYTES)
        stream.seek(0)
        if start.startswith(parquet.PARQUET) and not unpack:
            yield from _parquet_parts(path, [path], file.dialect)
        elif size <= WHOLE_BYTES or start.startswith(tables.NOT_TEXT) or other_archive(start):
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


def _parquet_parts(path: Path, files: list[Path], dialect: Dialect) -> Iterator[TablePart]:
    """Yield the rows of one file, which is `path`, or of the folder `path`."""
    n_read = 0
    for n_files_read, file in enumerate(files):
        partitions = {} if file == path else parquet.partitions_of(file, path)
        for table, share in parquet_file_parts(file, partitions, dialect, n_read):
            n_read += len(table.cells)
            yield TablePart(table, (n_files_read + share) / len(files))


def parquet_file_parts(
    file: Path | pa.NativeFile, partitions: dict[str, str], dialect: Dialect, n_before: int, rows: range | None = None
) -> Iterator[TablePart]:
    """Yield a file's `rows`, or all, with its partitions' cells. The table has `n_before` rows before those."""
    for frame, batch, share in parquet.batches_of(file, PART_ROWS, rows):
        table = tables.typed_table(parquet.with_partitions(frame, partitions), dialect, n_before)
        n_before += len(frame)
        yield TablePart(replace(table, stored=batch), share)
