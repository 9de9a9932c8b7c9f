"""Rows drawn by lot from the parts of a table, in one pass and in any order of the parts.

Every row gets a random lot, and a sample is the rows with each stratum's lowest. Rows whose lots are far too high are
dropped on the way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from treetune.inputs.cells import as_texts
from treetune.inputs.tables import RawTable

_MOST_STRATA = 1000  # a target with more values is a quantity
_NO_STRATA = -1
_LEAST_ROWS = 2  # of a class: one to train on, and one to validate
_SPARE_FACTOR = 1.1
_SPARE_ROWS = 50


@dataclass(frozen=True)
class Draw:
    """The rows of some parts of a table that may still be in its sample.

    Args:
        table: Those rows.
        lots: For each of them its `lot`, its `stratum` and its `position` in the whole table.
        counts: How many rows of each stratum the parts had.
    """

    table: RawTable
    lots: pd.DataFrame
    counts: pd.Series

    @classmethod
    def of(cls, part: RawTable, target: str, n_rows_before: int, seed: int) -> Self:
        """Give a lot to each row of a part, which has so many of the table's rows before it."""
        n_rows = len(part.cells)
        generator = np.random.Generator(np.random.PCG64(seed).advance(n_rows_before))  # whatever the parts' sizes
        strata = as_texts(part.cells[target]).to_numpy(object)
        positions = n_rows_before + np.arange(n_rows)
        lots = pd.DataFrame({"lot": generator.random(n_rows), "stratum": strata, "position": positions})
        return cls(replace(part, other_parts=None, stored=None), lots, lots.stratum.value_counts())._with_few_strata()

    @classmethod
    def joined(cls, draws: Sequence[Self]) -> Self:
        """Join the draws of parts that follow one another."""
        cells = pd.concat([draw.table.cells for draw in draws])
        notes = tuple(dict.fromkeys(note for draw in draws for note in draw.table.notes))
        lots = pd.concat([draw.lots for draw in draws], ignore_index=True)
        counts = pd.concat([draw.counts for draw in draws]).groupby(level=0, sort=False).sum()
        return cls(replace(draws[0].table, cells=cells, notes=notes), lots, counts)._with_few_strata()

    @property
    def n_seen(self) -> int:
        """How many rows the parts had."""
        return int(self.counts.sum())

    @property
    def is_stratified(self) -> bool:
        """Whether the target has few enough values to be strata."""
        return _NO_STRATA not in self.counts.index

    def narrowed(self, share: float) -> Self:
        """Drop the rows that have no chance to be among this share of the whole table, or a smaller one."""
        return self._lowest(self.counts * share * _SPARE_FACTOR + _SPARE_ROWS)

    def sampled(self, share: float) -> Self:
        """Keep this share of each stratum's rows."""
        return self._lowest((self.counts * share).round().clip(lower=_LEAST_ROWS))

    def _lowest(self, quotas: pd.Series) -> Self:
        ranks = self.lots.groupby("stratum", sort=False).lot.rank(method="first")
        is_kept = (ranks <= self.lots.stratum.map(quotas)).to_numpy()
        return replace(self, table=replace(self.table, cells=self.table.cells[is_kept]), lots=self.lots[is_kept])

    def _with_few_strata(self) -> Self:
        if self.is_stratified and len(self.counts) <= _MOST_STRATA:
            return self
        return replace(self, lots=self.lots.assign(stratum=_NO_STRATA), counts=pd.Series({_NO_STRATA: self.n_seen}))
