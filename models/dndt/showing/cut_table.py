"""Where all trees together cut each column, as figures and as a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treetune.inputs.columns import Column
from treetune.models.base.explainer import column_value
from treetune.models.dndt.showing.bins import BinnedColumn, either
from treetune.models.explanation import Cell, Share, Table

_LISTED_CUTS = 5

_Grouping = tuple[tuple[str, ...], ...]
"""A column's categories, by bin."""


@dataclass(frozen=True)
class ColumnCuts:
    """The cuts that all trees make in one column."""

    column: Column
    importance: float | None
    n_trees: int
    """How many read the column."""
    cuts: list[float]
    """Of a numeric column: rising, in the user's units."""
    groups: _Grouping
    """Of a categorical column: the grouping that most trees have."""

    def as_json(self) -> dict[str, Any]:
        """Describe the cuts for programs."""
        return {
            "column": self.column.name,
            "importance": self.importance,
            "trees": self.n_trees,
            "cuts": self.cuts,
            "groups": self.groups,
        }

    def text(self) -> str:
        """List the groups of categories, or a few typical cuts."""
        if len(self.groups) > 1:
            parts = [either(group) for group in self.groups]
        else:
            parts = [self._cut_text(cut) for cut in self._typical_cuts()]
        return " | ".join(dict.fromkeys(parts)) or "none within the data"

    def _typical_cuts(self) -> list[float]:
        if len(self.cuts) <= _LISTED_CUTS:
            return self.cuts
        quantiles = (np.arange(_LISTED_CUTS) + 0.5) / _LISTED_CUTS
        typical: list[float] = np.quantile(self.cuts, quantiles, method="nearest").tolist()
        return typical

    def _cut_text(self, cut: float) -> str:
        digits = 7 if cut % 1 == 0.5 else 4  # a cut between two whole numbers keeps its half
        return column_value(self.column, cut - self.column.origin, digits)


def cuts_by_column(inputs: Iterable[BinnedColumn]) -> list[ColumnCuts]:
    """Gather the inputs of all trees by the column that they read, the most important first."""
    readers = defaultdict(list)
    for binned in inputs:
        readers[binned.number].append(binned)
    columns = [_gather(same_column) for same_column in readers.values()]
    return sorted(columns, key=lambda column: -(column.importance or 0))


def cut_table(columns: Sequence[ColumnCuts], is_forest: bool) -> Table:
    """Lay out a row for each column. A forest's table also says how many trees read it."""
    rows: list[tuple[Cell, ...]] = []
    for cuts in columns:
        share = None if cuts.importance is None else Share(cuts.importance)
        if is_forest:
            rows.append((cuts.column.name, share, cuts.n_trees, cuts.text()))
        else:
            rows.append((cuts.column.name, share, cuts.text()))
    note = "Importance is a column's share of the variance in the leaves' scores."
    if not is_forest:
        return Table("Cuts", ("Column", "Importance", "Cuts"), tuple(rows), note)
    note += f" Listed are up to {_LISTED_CUTS} typical cuts of a number, and a category's commonest grouping."
    return Table("Cuts", ("Column", "Importance", "Trees", "Cuts"), tuple(rows), note)


def _gather(inputs: Sequence[BinnedColumn]) -> ColumnCuts:
    cuts = sorted(cut for binned in inputs for cut in _cut_points(binned))
    commonest, _ = Counter(map(_grouping, inputs)).most_common(1)[0]
    return ColumnCuts(inputs[0].column, inputs[0].importance, len(inputs), cuts, commonest)


def _cut_points(binned: BinnedColumn) -> list[float]:
    """List the cuts within the data, in the user's units. Between two whole numbers, one lies halfway."""
    cuts = []
    for bin_ in binned.bins:
        if bin_.has_numbers and bin_.at_most < math.inf:
            cut = math.floor(bin_.at_most) + 0.5 if bin_.whole else bin_.at_most
            cuts.append(cut + binned.column.origin)
    return cuts


def _grouping(binned: BinnedColumn) -> _Grouping:
    return tuple(bin_.levels for bin_ in binned.bins if bin_.levels)
