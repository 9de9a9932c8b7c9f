"""The intervals between a DNDT's cuts, in the user's units and categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from treetune.inputs.columns import Column
from treetune.models.base.explainer import column_value
from treetune.models.tabular.encoders import RankEncoder

_LISTED_LEVELS = 6
_NO_PIECE = 1e34
_ALL_DIGITS = 15


@dataclass(frozen=True)
class Bin:
    """The cells of one column that lie between two neighbouring cuts."""

    column: Column
    above: float = -math.inf
    at_most: float = math.inf
    """Both as the dataset holds numbers, which is less the column's origin."""
    levels: tuple[str, ...] = ()
    missing: bool = False
    """Whether it takes the missing cells."""
    new: bool = False
    """Whether it takes the categories that training never saw."""
    whole: bool = False
    """Whether the column held whole numbers in training, so that the bin can be named by them."""

    @property
    def has_numbers(self) -> bool:
        """Whether any number falls into it."""
        return not self.column.levels and self.above < self.at_most

    @property
    def is_empty(self) -> bool:
        """Whether no cell at all can fall into it."""
        return not (self.has_numbers or self.levels or self.missing or self.new)

    def text(self, say_missing: bool) -> str:
        """Say what the bin holds. Without `say_missing`, missing cells are named only if it holds nothing else."""
        parts = []
        if self.levels:
            parts.append(either(self.levels))
        elif self.has_numbers:
            parts.append(self._range_text())
        if self.missing and (say_missing or not parts):
            parts.append("missing")
        return " or ".join(parts) or "a new value"

    def as_json(self) -> dict[str, Any]:
        """Describe the bin for programs, in the user's units. An open end is None."""
        described = {"column": self.column.name, "missing": self.missing}
        if self.column.levels:
            return {**described, "levels": self.levels, "new_levels": self.new}
        bounds = {"above": self._in_users_units(self.above), "at_most": self._in_users_units(self.at_most)}
        return {**described, "numbers": bounds if self.has_numbers else None}

    def _in_users_units(self, bound: float) -> float | None:
        return bound + self.column.origin if math.isfinite(bound) else None

    def _range_text(self) -> str:
        if self.above == -math.inf and self.at_most == math.inf:
            return "any number"
        first = float(np.floor(self.above)) + 1
        last = float(np.floor(self.at_most))
        is_whole = self.whole and first <= last
        if is_whole:
            low = column_value(self.column, first, _ALL_DIGITS)
            high = column_value(self.column, last, _ALL_DIGITS)
        else:
            low = column_value(self.column, self.above)
            high = column_value(self.column, self.at_most)
        if self.above == -math.inf:
            return f"≤ {high}"
        if self.at_most == math.inf:
            return f"≥ {low}" if is_whole else f"> {low}"
        return low if is_whole and first == last else f"{low} to {high}"


@dataclass(frozen=True)
class BinnedColumn:
    """One input of one tree: the column that it reads, and the bins that its cuts make."""

    place: int
    """Among the tree's inputs."""
    number: int
    """Among the model's columns."""
    column: Column
    bins: Sequence[Bin]
    importance: float | None
    """The column's share of the variance in all trees' scores, if that was measured."""
    may_be_missing: bool

    @property
    def usable(self) -> list[int]:
        """The indices of the bins that some cell can fall into."""
        return [index for index, bin_ in enumerate(self.bins) if not bin_.is_empty]

    def label(self, index: int) -> str:
        """Say what the bin at `index` holds."""
        return self.bins[index].text(say_missing=self.may_be_missing)


def dividing(inputs: Sequence[BinnedColumn]) -> list[BinnedColumn]:
    """Select the inputs whose cuts divide anything, the most important first."""
    selected = [binned for binned in inputs if len(binned.usable) > 1]
    return sorted(selected, key=lambda binned: -(binned.importance or 0))


def either(levels: Sequence[str]) -> str:
    """Join the first few of `levels` with "or", and count the rest."""
    listed = list(levels[:_LISTED_LEVELS])
    if len(levels) > _LISTED_LEVELS:
        listed.append(f"{len(levels) - _LISTED_LEVELS} more")
    return " or ".join(listed)


def bins_between(cuts: Sequence[float], encoder: RankEncoder, columns: Sequence[Column], number: int) -> list[Bin]:
    """Turn cuts on a column's ranks back into bins of its cells.

    Args:
        cuts: Rising ranks.
        encoder: What turned the cells into ranks.
        columns: All that the model reads.
        number: The one of them that is cut.
    """
    column = columns[number]
    # The encoder counts its numeric and its categorical columns apart.
    among_its_kind = sum(bool(other.levels) == bool(column.levels) for other in columns[:number])
    if column.levels:
        return _category_bins(cuts, encoder, column, among_its_kind)
    return _number_bins(cuts, encoder, column, among_its_kind)


def _category_bins(cuts: Sequence[float], encoder: RankEncoder, column: Column, number: int) -> list[Bin]:
    start = int(encoder.positions.offsets[number])
    positions = encoder.positions.values[start : start + len(column.levels) + 2].numpy()
    bin_of_new, *bins_of_levels, bin_of_missing = np.searchsorted(cuts, positions).tolist()
    bins = []
    for index in range(len(cuts) + 1):
        levels = tuple(level for level, found in zip(column.levels, bins_of_levels, strict=True) if found == index)
        bins.append(Bin(column, levels=levels, missing=index == bin_of_missing, new=index == bin_of_new))
    return bins


def _number_bins(cuts: Sequence[float], encoder: RankEncoder, column: Column, number: int) -> list[Bin]:
    bounds = [-math.inf, *(_value_at(encoder, number, cut) for cut in cuts), math.inf]
    bin_of_missing = int(np.searchsorted(cuts, float(encoder.missing[number])))
    ranks = encoder.ranks
    has_whole_knots = bool((ranks.starts[number] % 1 == 0).all() and (ranks.widths[number] % 1 == 0).all())
    whole = has_whole_knots and column.origin % 1 == 0
    return [
        Bin(column, above, at_most, missing=index == bin_of_missing, whole=whole)
        for index, (above, at_most) in enumerate(pairwise(bounds))
    ]


def _value_at(encoder: RankEncoder, number: int, rank: float) -> float:
    """Find the largest value of that numeric column whose rank is at most `rank`."""
    if rank < 0:
        return -math.inf
    if rank >= 1:
        return math.inf
    ranks = encoder.ranks
    piece, fraction = divmod(rank * float(ranks.n_pieces[number]), 1)
    start = float(ranks.starts[number, int(piece)])
    if start >= _NO_PIECE:  # a column of one value has no pieces, and all its ranks are 0
        return math.inf
    return start + fraction * float(ranks.widths[number, int(piece)])
