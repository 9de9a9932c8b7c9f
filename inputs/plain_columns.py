"""The columns of a short table that leave nothing to interpret, encoded at once.

For a request of one row, or a table of thousands of columns, the calls that each column takes are the whole cost.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.columns import FLOAT32_LIMIT, Column
from treetune.inputs.files.grid import is_wide

_FEW_ROWS = 32


def encode_plain_columns(cells: pd.DataFrame, columns: Sequence[Column]) -> dict[int, NDArray[np.float64]]:
    """Encode, by their places, the numbers that are typed and the categories whose every cell is a level.

    The values are those of `Column.encode`. No gaps may have been declared.
    """
    if len(cells) > _FEW_ROWS and not is_wide(*cells.shape):
        return {}
    is_typed = [isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in cells.dtypes]
    values = cells.to_numpy(object).T
    places = [place for place, column in enumerate(columns) if column.kind == "number" and is_typed[place]]
    numbers = values[places].astype(np.float64)
    scales = np.array([columns[place].spelling.scale for place in places]).reshape(-1, 1)
    origins = np.array([columns[place].origin for place in places]).reshape(-1, 1)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan) / scales - origins
    encoded = dict(zip(places, np.clip(numbers, -FLOAT32_LIMIT, FLOAT32_LIMIT), strict=True))
    for place, column in enumerate(columns):
        codes = column.level_codes
        if codes and not column.words and all(isinstance(cell, str) and cell in codes for cell in values[place]):
            encoded[place] = np.array([codes[cell] for cell in values[place]], dtype=np.float64)
    return encoded
