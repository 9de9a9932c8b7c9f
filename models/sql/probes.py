"""Made-up rows on which to check a query, since a saved model holds none."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from treetune.inputs.columns import Column
from treetune.inputs.schema import TableSchema

_N_ROWS = 500
_GAP_SHARE = 0.05
_LONGEST_TEXT = 300
_SECONDS_IN_80_YEARS = 80 * 365 * 86_400


def make_probes(schema: TableSchema, cuts: Mapping[int, Sequence[float]]) -> pd.DataFrame:
    """Make up a table, the same each time, with values at and beside `cuts`, gaps, codes and new categories.

    Args:
        schema: How the table is read.
        cuts: For columns of the input matrix, the numbers that the model compares them with.
    """
    rng = np.random.default_rng(0)
    gaps = np.array([None, *schema.missing], dtype=object)
    table = {}
    place = 0
    for column in schema.inputs:
        values = np.array(_values(column, cuts.get(place, ()), rng), dtype=object)
        is_gap = rng.random(_N_ROWS) < _GAP_SHARE
        table[column.name] = np.where(is_gap, rng.choice(gaps, _N_ROWS), rng.choice(values, _N_ROWS))
        place += len(column.features)
    return pd.DataFrame(table, dtype=object)


def _values(column: Column, cuts: Sequence[float], rng: np.random.Generator) -> Sequence[object]:
    if column.kind == "category":
        return [*column.levels, "a new category"]
    if column.kind == "text":
        beside_cuts = [math.floor(cut) + step for cut in cuts for step in (0, 1)]
        return [f" {'é' * length}" for length in (*rng.integers(_LONGEST_TEXT, size=10), *beside_cuts)]
    if column.kind == "date":
        return [str(moment) for moment in pd.to_datetime(rng.integers(_SECONDS_IN_80_YEARS, size=_N_ROWS), unit="s")]
    any_size = rng.choice([-1, 1, 1, 1], 10) * 10 ** rng.uniform(-2, 5, 10)
    # Steps of 2^-25 reach the values that round to a cut, those that just do not, and those halfway.
    near_cuts = np.outer(cuts, 1 + np.arange(-4, 5) * 2.0**-25).ravel()
    return [float((value + column.origin) * column.spelling.scale) for value in (*any_size, *near_cuts)]
