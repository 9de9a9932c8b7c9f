"""The intervals between a DNDT's cuts, in the user's units and categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treetune.inputs.columns import Column
from treetune.models.base.explainer import column_value
from treetune.models.tabular.encoders import RankEncoder

_LISTED_LEVELS = 6
_NO_PIECE = 1e34


@dataclass(frozen=True)
class Bin:
    """The cells of one column that lie between two neighbouring cuts."""

    column: Column
    above: float = -math.inf
    at_most: float = math.inf
    """Both as the dataset holds numbers, which is less the column's origin."""
    levels: tuple[str, ...] = ()
    missing: bool = False
    new: bool = False
    """Whether it takes the categories that training never saw."""
    whole: bool = False
    """Whether the column held whole numbers in training, so that the bin can be named by them."""

    @property
    def has_numbers(self) -> bool:
        return not self.column.levels and self.above < self.at_most

    @property
    def is_empty(self) -> bool:
        return not (self.has_numbers or self.levels or self.missing or self.new)

    def text(self, say_missing: bool) -> str:
        parts = [either(self.levels)] if self.levels else [self._range] if self.has_numbers else []
        if self.missing and (say_missing or not parts):
            parts.append("missing")
        return " or ".join(parts) or "a new value"

    @property
    def _range(self) -> str:
        first, last = float(np.floor(self.above)) + 1, float(np.floor(self.at_most))
        is_whole = self.whole and first <= last
        bounds, digits = ((first, last), 15) if is_whole else ((self.above, self.at_most), 4)
        low, high = (column_value(self.column, bound, digits) for bound in bounds)
        if self.above == -math.inf:
            return "any number" if self.at_most == math.inf else f"≤ {high}"
        if self.at_most == math.inf:
            return f"{'≥' if is_whole else '>'} {low}"
        return low if is_whole and first == last else f"{low} to {high}"

    def as_json(self) -> dict[str, Any]:
        described = {"column": self.column.name, "missing": self.missing}
        if self.column.levels:
            return {**described, "levels": self.levels, "new_levels": self.new}
        above, at_most = (b + self.column.origin if math.isfinite(b) else None for b in (self.above, self.at_most))
        return {**described, "numbers": {"above": above, "at_most": at_most} if self.has_numbers else None}


def bins_between(cuts: Sequence[float], encoder: RankEncoder, columns: Sequence[Column], number: int) -> list[Bin]:
    """The inverse of `encoder` for one of `columns`. `cuts` are rising ranks."""
    column = columns[number]
    among_its_kind = sum(bool(other.levels) == bool(column.levels) for other in columns[:number])
    if column.levels:
        start = int(encoder.positions.offsets[among_its_kind])
        positions = encoder.positions.values[start : start + len(column.levels) + 2].numpy()
        new, *known, missing = np.searchsorted(cuts, positions)
        levels = np.array(column.levels, dtype=object)
        return [
            Bin(column, levels=tuple(levels[np.equal(known, n)]), missing=bool(missing == n), new=bool(new == n))
            for n in range(len(cuts) + 1)
        ]
    bounds = [-math.inf, *(_value_at(encoder, among_its_kind, cut) for cut in cuts), math.inf]
    missing = np.searchsorted(cuts, float(encoder.missing[among_its_kind]))
    knots = encoder.ranks.starts[among_its_kind]
    whole = (
        bool((knots % 1 == 0).all() and (encoder.ranks.widths[among_its_kind] % 1 == 0).all())
        and column.origin % 1 == 0
    )
    return [
        Bin(column, bounds[n], bounds[n + 1], missing=bool(missing == n), whole=whole) for n in range(len(cuts) + 1)
    ]


def either(levels: Sequence[str]) -> str:
    more = len(levels) - _LISTED_LEVELS
    return " or ".join([*levels[:_LISTED_LEVELS], *([f"{more} more"] if more > 0 else [])])


def _value_at(encoder: RankEncoder, number: int, rank: float) -> float:
    """The largest value of that numeric column whose rank is at most `rank`."""
    ranks = encoder.ranks
    pieces = float(ranks.n_pieces[number])
    if rank < 0 or rank >= 1:
        return -math.inf if rank < 0 else math.inf
    piece, part = divmod(rank * pieces, 1)
    start = float(ranks.starts[number, int(piece)])
    # A column of one value has no pieces, and all its ranks are 0.
    return start + part * float(ranks.widths[number, int(piece)]) if start < _NO_PIECE else math.inf
