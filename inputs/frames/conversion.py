"""Any frame as one of pandas' usual types, whose cells then read as their text in a file would."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from treetune.inputs.cells import TEXT

_CONTAINERS = (list, tuple, set, frozenset, dict, np.ndarray, bytes)
_SAMPLED_CELLS = 200
_WHOLE_NUMBERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_BYTES_WORTH_SHARING = 64  # a cell


def is_frame(source: object) -> bool:
    """Tell whether `source` is a table in memory: of pandas, of polars, or of anything that exports to Arrow."""
    if _is_lazy(source) or isinstance(source, pa.RecordBatchReader):
        return True
    return hasattr(source, "columns") and hasattr(source, "__arrow_c_stream__")


def as_pandas(frame: Any) -> pd.DataFrame:
    """Return a frame of any library as one of pandas, with its index as it is."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if _is_lazy(frame):
        frame = frame.collect()
    return from_arrow(frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame))


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table. Beside a gap, pandas alone would round long whole numbers."""
    return table.cast(_without_views(table.schema)).to_pandas(types_mapper=_WHOLE_NUMBERS.get)


def with_usual_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with its named index among its columns, and with no sparse, Arrow or bytes column."""
    named_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named_index) if named_index else frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if not (isinstance(dtype, np.dtype) and dtype.kind in "iufbmM") and dtype != TEXT:
            frame.isetitem(place, _with_usual_type(frame.iloc[:, place]))
    return frame


def has_unused_index(frame: pd.DataFrame) -> bool:
    """Tell whether a frame's index holds dates or text, but has no name by which it could be a column."""
    levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    return any(level.name is None and not pd.api.types.is_numeric_dtype(level.dtype) for level in levels)


def holds_containers(cells: pd.Series) -> bool:
    """Tell from a sample whether a column's cells are lists, records or binary data, and not single values."""
    if cells.dtype != object:
        return False
    present = cells.dropna()
    return any(isinstance(cell, _CONTAINERS) for cell in present.iloc[:: max(1, len(present) // _SAMPLED_CELLS)])


def as_plain_text(cells: pd.Series) -> pd.Series:
    """Undo the dictionary by which a column of text was read. Long texts that repeat stay one copy each."""
    lengths = cells.cat.categories.str.len().to_numpy()
    counts = np.bincount(cells.cat.codes + 1, minlength=len(lengths) + 1)[1:]
    is_worth_sharing = (counts - 1) @ lengths > _BYTES_WORTH_SHARING * len(cells)
    return cells.astype(object if is_worth_sharing else TEXT)


def _is_lazy(source: object) -> bool:
    return hasattr(type(source), "collect_schema") and hasattr(type(source), "collect")


def _without_views(schema: pa.Schema) -> pa.Schema:
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return pa.schema([field.with_type(plain.get(field.type, field.type)) for field in schema], schema.metadata)


def _with_usual_type(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.ArrowDtype):
        cells = from_arrow(pa.table({"cells": pa.array(cells)}))["cells"].set_axis(cells.index)
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.astype(TEXT)
    if cells.dtype.kind == "S" or (cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes"):
        try:
            return cells.astype(object).str.decode("utf-8").astype(TEXT)
        except UnicodeDecodeError:
            return cells.astype(object)
    return cells
