"""Predictions as a Parquet file, written a part at a time."""

from collections.abc import Iterator, Mapping
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet


def write_parquet(
    parts: Iterator[pd.DataFrame], file: BinaryIO, types: Mapping[str, pa.DataType] | None = None
) -> None:
    """Write each of at least one frame as a row group, with the first one's types but for those in `types`."""
    first = _as_arrow(next(parts))
    first = first.cast(pa.schema((field.name, (types or {}).get(field.name, field.type)) for field in first.schema))
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(_as_arrow(part).cast(first.schema))


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a frame. A workbook's column may mix numbers and text, and is then all text."""
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]) in ("mixed", "mixed-integer", "empty")]
    objects = {name: "str" for name in mixed if frame[name].dtype == object}
    return pa.Table.from_pandas(frame.astype(objects), preserve_index=False).replace_schema_metadata()
