"""The plain numbers of a very wide table, read all at once. Column by column, each call's overhead is the cost."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from treetune.inputs.cells import TEXT
from treetune.inputs.files.grid import is_wide

_PLAIN = r"^(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?)?$"
_SURE_POINT = r"^-?0\.|\d{4}\.|\.(\d\d?|\d{4,})$"


def with_plain_numbers_typed(cells: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Turn into floats those of the columns `names` whose every cell is empty, or a number that leaves no doubt."""
    if not is_wide(len(cells), len(names)):
        return cells
    places = np.flatnonzero(cells.columns.isin(names) & cells.dtypes.isin([TEXT, np.dtype(object)]))
    one_after_another = cells.iloc[:, places].to_numpy(object).ravel(order="F")
    if pd.api.types.infer_dtype(one_after_another) != "string":
        return cells
    texts = pa.array(one_after_another, pa.large_string(), from_pandas=True).fill_null("")

    def by_column(values: pa.Array) -> np.ndarray:
        return np.asarray(values.to_numpy(zero_copy_only=False).reshape(len(places), len(cells)))

    is_plain = pc.match_substring_regex(texts, _PLAIN)
    has_point = by_column(pc.match_substring(texts, ".")).any(axis=1)
    has_sure_point = by_column(pc.match_substring_regex(texts, _SURE_POINT)).any(axis=1)
    is_typed = by_column(is_plain).all(axis=1) & (has_sure_point | ~has_point)
    values = by_column(pc.if_else(pc.and_(is_plain, pc.not_equal(texts, "")), texts, None).cast(pa.float64()))
    typed = pd.DataFrame(values[is_typed].T, cells.index, cells.columns[places[is_typed]])
    others = np.setdiff1d(np.arange(cells.shape[1]), places[is_typed])
    return pd.concat([typed, cells.iloc[:, others].infer_objects()], axis="columns").iloc[
        :, np.argsort([*places[is_typed], *others])
    ]
