"""A Parquet file, or a folder of them as Spark and pandas write it, whole or in batches."""

import io
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from treetune.inputs.cells import TEXT
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.limits import check_packing_ratio, check_shape, check_table_fits, require_memory
from treetune.inputs.frames.conversion import as_plain_text, from_arrow

PARQUET = b"PAR1"
SUFFIXES = (".parquet", ".parq", ".pq", "")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_BUFFER_BYTES = 2**16
_PROBED_ROWS = 64
_BATCH_CELLS = 1_000_000
_BATCH_BYTES = 2**25


def parquet_files(folder: Path) -> list[Path]:
    """List a folder's parts in the order of their numbers, or none if it holds any other file that is not hidden."""
    files = []
    for path in folder.rglob("*"):
        if is_left_out(path.relative_to(folder)) or not path.is_file():
            continue
        if path.suffix.lower() not in SUFFIXES or not _begins_as_parquet(path):
            return []
        files.append(path)
    return sorted(files, key=by_its_numbers)


def is_left_out(inside: PurePath) -> bool:
    """Tell whether a file of a folder is hidden or a writer's own, as `_SUCCESS` is."""
    return any(part.startswith((".", "_")) and "=" not in part for part in inside.parts)


def by_its_numbers(path: PurePath) -> str:
    """Return the key that sorts part 2 before part 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def partitions_of(file: PurePath, folder: PurePath) -> dict[str, str]:
    """Return the cells that a part's folders give all its rows, as `city=Oslo` does. They are text, so 007 stays."""
    pairs = (part.partition("=") for part in file.relative_to(folder).parts[:-1])
    return {unquote(name): "" if value == _NO_PARTITION else unquote(value) for name, equals, value in pairs if equals}


def read_folder(folder: Path, files: list[Path]) -> pd.DataFrame:
    """Read a folder's parts as one table."""
    sizes = [pyarrow.parquet.read_metadata(file) for file in files]
    check_table_fits(sum(size.num_rows for size in sizes), sizes[0].num_columns, folder)
    require_memory(sum(file.stat().st_size for file in files), folder, "Use a sample of its rows.")
    parts = [with_partitions(read_file(file.read_bytes(), file), partitions_of(file, folder)) for file in files]
    for file, part in zip(files, parts, strict=True):
        if set(part) != set(parts[0]):
            differing = listing(sorted(map(repr, set(part) ^ set(parts[0]))))
            raise InputError(f"{file} and {files[0]} are not parts of one table: only one has {differing}. Give one.")
    return pd.concat([part for part in parts if len(part)] or parts)


def with_partitions(frame: pd.DataFrame, partitions: dict[str, str]) -> pd.DataFrame:
    """Add those of a part's partition columns that its file lacks."""
    lacking = {name: value for name, value in partitions.items() if name not in frame}
    return frame.assign(**{name: pd.array([value] * len(frame), TEXT) for name, value in lacking.items()})


def read_file(content: bytes, source: object) -> pd.DataFrame:
    """Read one file. Text is read by its dictionary, since a small file may repeat a long one millions of times."""
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    check_table_fits(file.metadata.num_rows, file.metadata.num_columns, source)
    texts = _columns_of_text(file)
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
    unpacked = 0
    read = []
    for batch in _batches(file, file.metadata.num_rows):
        unpacked += batch.drop_columns(texts).nbytes - 8 * batch.num_rows * batch.num_columns  # cells are counted above
        check_packing_ratio(unpacked, len(content), source)
        read.append(batch)
    frame = from_arrow(pa.Table.from_batches(read))
    for name in frame.columns.intersection(texts):
        frame[name] = as_plain_text(frame[name].astype("category"))
    return frame


def batches_of(
    source: Path | pa.NativeFile, most_rows: int, rows: range | None = None
) -> Iterator[tuple[pd.DataFrame, pa.RecordBatch, float]]:
    """Yield at least one batch of a file: as a frame, with its own types, and the share that has been read with it.

    Args:
        source: The file.
        most_rows: Of a batch.
        rows: Which to read, if not all.
    """
    with pyarrow.parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        check_shape(1, file.metadata.num_columns, source)
        rows = rows or range(file.metadata.num_rows)
        starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
        first = int(starts.searchsorted(rows.start, "right")) - 1
        n_read = int(starts[first])
        most_rows = min(most_rows, _BATCH_CELLS // max(file.metadata.num_columns, 1))
        for whole in _batches(file, most_rows, range(first, file.num_row_groups)):
            n_before = max(n_read, rows.start)
            batch = whole[n_before - n_read : rows.stop - n_read]
            n_read += whole.num_rows
            if batch.num_rows or not rows:
                frame = _with_counted_index(from_arrow(pa.Table.from_batches([batch])), file.schema_arrow, n_before)
                yield frame, batch, (n_before + len(frame) - rows.start) / len(rows) if rows else 1.0
            if n_read >= rows.stop:
                return


def _begins_as_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PARQUET)) == PARQUET


def _batches(
    file: pyarrow.parquet.ParquetFile, most_rows: int, groups: range | None = None
) -> Iterator[pa.RecordBatch]:
    """Read batches of a bounded size, which the first rows tell, since the file's own figures are of packed bytes."""
    if not file.metadata.num_rows:
        return iter([pa.RecordBatch.from_pylist([], file.schema_arrow)])
    probe = next(file.iter_batches(_PROBED_ROWS, use_threads=False))
    n_bytes = sum(getattr(column, "indices", column).nbytes for column in probe.columns)
    n_rows = _BATCH_BYTES * probe.num_rows // max(n_bytes, 1)
    batches: Iterator[pa.RecordBatch] = file.iter_batches(max(min(n_rows, most_rows), 1), groups, use_threads=False)
    return batches


def _columns_of_text(file: pyarrow.parquet.ParquetFile) -> list[str]:
    """Name the columns of text that Arrow can read by a dictionary, which it cannot those stored as differences."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    as_differences = {chunk.path_in_schema for chunk in chunks if any("DELTA" in name for name in chunk.encodings)}
    schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    names = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    return [name for name in names if name not in as_differences and name not in index]


def _with_counted_index(frame: pd.DataFrame, schema: pa.Schema, n_before: int) -> pd.DataFrame:
    """Give a batch the named index that pandas stores as only its start and step, and restores for a whole file."""
    for place, index in enumerate((schema.pandas_metadata or {}).get("index_columns", ())):
        if isinstance(index, dict) and index["name"] not in (None, *frame.index.names):
            counted = pd.Index(
                index["start"] + index["step"] * (n_before + pd.RangeIndex(len(frame))), name=index["name"]
            )
            levels = [frame.index.get_level_values(name) for name in frame.index.names if name is not None]
            frame = frame.set_index([*levels[:place], counted, *levels[place:]])
    return frame
