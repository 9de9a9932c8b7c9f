"""Each column in fine bins, called slots. The targets have no say in them, so all folds share one set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.tabular.decimals import as_written, shortest_within

Floats = NDArray[np.float64]
Index = NDArray[np.intp]

MAX_COLUMNS = 96
_MAX_CATEGORIES = 1000
_LEAST_CATEGORY_ROWS = 2
_CUT_SLACK = 0.3  # how far a cut may move to reach a short number, as a share of the way to the next cut
_VALUE_WEIGHT = 0.35  # of the values themselves beside their ranks, in the distance between two numbers
_TAIL_SHARE = 0.001


@dataclass(frozen=True, eq=False)
class SlottedColumn:
    """A column's slots: those of its values, and then one for each kind of gap that training has.

    Args:
        column: Its index in the input matrix.
        n_values: How many slots hold values.
        slot_of_gap: For an empty cell and then for each declared code. A kind that training lacks shares a slot.
        cuts: For numbers: the upper end of each slot of values but the last.
        distances: For numbers: from each slot of values to the next. They add up to 1.
        slot_of_category: For categories: by code, and last for a new one, which shares a slot with the rare ones.
        monotone: As `Feature.monotone`.
    """

    column: int
    n_values: int
    slot_of_gap: Index
    cuts: tuple[float, ...] = ()
    distances: Floats | None = None
    slot_of_category: Index | None = None
    monotone: int = 0

    @property
    def n_slots(self) -> int:
        """The number of all slots."""
        return max(self.n_values, int(self.slot_of_gap.max()) + 1)

    def slots_of(self, x: NDArray[np.float32]) -> Index:
        """Return each row's slot. [rows, columns] -> [rows]"""
        cells = x[:, self.column]
        is_gap = np.isnan(cells)
        if self.slot_of_category is None:
            slots = np.searchsorted(np.array(self.cuts, np.float32), cells)
        else:
            slots = self.slot_of_category[np.where(is_gap, 0, cells).astype(np.intp)]
        slots[is_gap] = self.slot_of_gap[_kinds_of_gap(x[is_gap], self.column, len(self.slot_of_gap) - 1)]
        return slots


def slot_columns(x: NDArray[np.float32], problem: Problem, n_slots: int) -> list[SlottedColumn]:
    """Slot the columns that say most about the target, each into about `n_slots` at most. Constant ones are dropped."""
    features = problem.features
    own = [column for column, feature in enumerate(features) if not feature.holds_codes]
    relevant = sorted(own, key=lambda column: -features[column].relevance)[:MAX_COLUMNS]
    slotted = [_slot_column(x, column, problem, n_slots) for column in sorted(relevant)]
    return [column for column in slotted if np.ptp(column.slots_of(x))]


def _slot_column(x: NDArray[np.float32], column: int, problem: Problem, n_slots: int) -> SlottedColumn:
    feature = problem.features[column]
    following = problem.features[column + 1 : column + 2]
    n_codes = sum(other.n_categories for other in following if other.holds_codes)
    is_gap = np.isnan(x[:, column])
    values = x[~is_gap, column]
    is_seen = np.bincount(_kinds_of_gap(x[is_gap], column, n_codes), minlength=1 + n_codes) > 0

    if feature.n_categories:
        slot_of_category = _slot_categories(values, feature.n_categories)
        rare_slot = int(slot_of_category[-1])
        slot_of_gap = _slot_gaps(is_seen, rare_slot + 1, rare_slot)
        return SlottedColumn(column, rare_slot + 1, slot_of_gap, slot_of_category=slot_of_category)
    cuts, distances = _cut_numbers(values, n_slots)
    median_slot = int(np.searchsorted(np.array(cuts, np.float32), np.median(values))) if len(values) else 0
    slot_of_gap = _slot_gaps(is_seen, len(cuts) + 1, median_slot)
    return SlottedColumn(column, len(cuts) + 1, slot_of_gap, cuts, distances, monotone=feature.monotone)


def _kinds_of_gap(x: NDArray[np.float32], column: int, n_codes: int) -> Index:
    """Return 0 for an empty cell and, from 1 on, the declared code that stood there."""
    if not n_codes:
        return np.zeros(len(x), np.intp)
    return np.nan_to_num(x[:, column + 1] + 1).astype(np.intp)


def _slot_gaps(is_seen: NDArray[np.bool_], first_slot: int, typical_slot: int) -> Index:
    """Give each kind of gap that occurs a slot. Any other counts as an empty cell, and that as a typical value."""
    own_slots = first_slot + is_seen.cumsum() - 1
    return np.where(is_seen, own_slots, first_slot if is_seen[0] else typical_slot)


def _slot_categories(codes: NDArray[np.float32], n_categories: int) -> Index:
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=n_categories)
    n_common = min(int((counts >= _LEAST_CATEGORY_ROWS).sum()), _MAX_CATEGORIES)
    slots = np.full(n_categories + 1, n_common)
    slots[np.argsort(-counts, kind="stable")[:n_common]] = np.arange(n_common)
    return slots


def _cut_numbers(values: NDArray[np.float32], n_slots: int) -> tuple[tuple[float, ...], Floats]:
    """Return short numbers to cut at, evenly spread, and the distance that each cut stands for."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return (), np.zeros(0)
    places = _places(distinct, counts)
    if len(distinct) <= n_slots:
        below = np.arange(len(distinct) - 1)
        above = below + 1
    else:
        wanted = np.arange(1, n_slots) / n_slots
        below = np.searchsorted(places, wanted - _CUT_SLACK / n_slots, "right") - 1
        above = np.searchsorted(places, wanted + _CUT_SLACK / n_slots)
    ranges = set(zip(distinct[below], distinct[above], strict=True))
    candidates = np.array(sorted({_short_cut(low, high) for low, high in ranges}))
    n_values_below = np.searchsorted(distinct, candidates.astype(np.float32), "right")
    boundaries, first_of_each = np.unique(n_values_below, return_index=True)
    parts_values = (boundaries > 0) & (boundaries < len(distinct))

    starts = np.append(0, boundaries[parts_values])
    centres = np.add.reduceat(places * counts, starts) / np.add.reduceat(counts, starts)
    distances = np.diff(centres)
    return tuple(candidates[first_of_each[parts_values]].tolist()), distances / (distances.sum() or 1)


def _short_cut(low: np.float32, high: np.float32) -> float:
    """Return a number with few digits that is at least `low` and, also as a float32, below `high`."""
    highest = np.nextafter(high, low)
    if low % 1 == high % 1 == 0:  # whole numbers get a whole cut
        highest = np.floor(highest)
    return shortest_within(as_written(low), as_written(highest))


def _places(distinct: NDArray[np.float32], counts: NDArray[Any]) -> Floats:
    """Place each distinct value between 0 and 1.

    Ranks alone would give a long tail a single slot, and a column that is mostly one value hardly any.
    """
    tempered = np.sqrt(counts)
    ranks = tempered.cumsum() - tempered / 2
    shares = counts.cumsum() / counts.sum()
    low, high = distinct[np.searchsorted(shares, [_TAIL_SHARE, 1 - _TAIL_SHARE])].astype(np.float64)
    sizes = (np.clip(distinct, low, high) - low) / (high - low or 1)
    places = (1 - _VALUE_WEIGHT) * (ranks - ranks[0]) / (ranks[-1] - ranks[0]) + _VALUE_WEIGHT * sizes
    return np.asarray(places / places[-1], np.float64)
