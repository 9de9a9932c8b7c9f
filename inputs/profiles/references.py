"""Made-up rows that stand for the training data, to which a row is compared when its answer is explained."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.profiles.profile import FIRST_CATEGORY_BIN, GAP_BIN, N_SLICES, Marginal, Profile
from treetune.inputs.schema import TableSchema

N_REFERENCES = 16


def reference_rows(schema: TableSchema, profile: Profile, n_rows: int = N_REFERENCES) -> NDArray[np.float32]:
    """Make encoded rows in which each column takes its training values evenly, whatever the others hold.

    A text has its lengths and no words. Without a profile, every cell is a gap.
    """
    width = len(schema.used) + sum(text.n_slots for text in schema.texts)
    rows = np.full((n_rows, width), np.nan, dtype=np.float32)
    rng = np.random.default_rng(0)
    for place, marginal in enumerate(profile):
        rows[:, place] = _values_at(marginal, (rng.permutation(n_rows) + 0.5) / n_rows)
    for place, (column, source) in enumerate(zip(schema.used, schema.sources, strict=True)):
        if source.codes and column == source.code_column:
            rows[~np.isnan(rows[:, place - 1]), place] = np.nan  # a code stands only in a gap
    for text in schema.texts:
        column = schema.sources[text.feature]
        if column.levels:
            names = [column.levels[int(code)] if code >= 0 else "" for code in rows[:, text.feature]]
            rows[:, text.slots] = column.encode_words(pd.Series(names))
    return rows


def _values_at(marginal: Marginal, shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the values below which these shares of the rows lie, with the gaps first."""
    cumulative = np.cumsum(marginal.counts) / sum(marginal.counts)
    gap_share = cumulative[GAP_BIN]
    if marginal.quantiles:
        among_values = np.maximum(shares - gap_share, 0) / max(1 - gap_share, 1e-9)
        values = np.array(marginal.quantiles)[np.clip((among_values * N_SLICES).round().astype(int), 1, N_SLICES - 1)]
    else:
        values = np.searchsorted(cumulative, shares) - FIRST_CATEGORY_BIN
    return np.where(shares <= gap_share, np.nan, values)
