"""From learned terms to a card: centred, with short numbers, and the weightiest terms first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treetune.models.scorecard import card
from treetune.models.scorecard.learning.slots import Floats, SlottedColumn
from treetune.models.scorecard.learning.terms import Binning, Slots, Term

LEAST_NOISE = 0.01
"""Of the targets' spread, so that exact targets do not get every digit."""
_LOG_ODDS_PLACES = 2
_STEP_IN_NOISES = 0.15  # all terms' rounding together then adds at most 0.1% to the RMSE


@dataclass(frozen=True)
class Units:
    """What turns standardised scores into the user's units, and how far the targets scatter there. All are [scores]."""

    mean: Floats
    spread: Floats
    noise: Floats | None = None
    """None for classes."""

    def decimal_places(self, n_terms: int) -> list[int]:
        """Return the decimal place at which each score's points are rounded."""
        if self.noise is None:
            return [_LOG_ODDS_PLACES] * len(self.mean)
        steps = _STEP_IN_NOISES * self.noise / math.sqrt(max(n_terms, 1))
        return [-math.floor(math.log10(step)) for step in steps]


def round_to_card(
    terms: Sequence[Term], columns: Sequence[SlottedColumn], slots: Slots, units: Units
) -> card.Scorecard:
    """Return the card of `terms`, the base first, in which the training rows `slots` get 0 from each on average.

    Rounding never swaps two numbers' order, so a monotone term stays so.
    """
    places = units.decimal_places(len(terms) - 1)
    base = terms[0].table[0] * units.spread + units.mean
    ranked = []
    for term in terms[1:]:
        leaves = term.leaves_of(slots)
        shares = np.bincount(leaves, minlength=len(term.table)) / len(leaves)
        points = term.table * units.spread
        rounded = rounded_points(points - shares @ points, places)
        base = base + shares @ (points - rounded)
        if np.ptp(rounded, axis=0).any():
            size = float(shares @ np.square(rounded / units.spread).sum(1))
            finished = _card_term(_without_repeats(replace(term, table=rounded)), columns, slots)
            ranked.append(((len(term.binnings), -size), finished))
    ranked.sort(key=lambda entry: entry[0])
    return card.Scorecard(tuple(rounded_points(base[None], places)[0].tolist()), tuple(term for _, term in ranked))


def rounded_points(table: Floats, places: Sequence[int]) -> Floats:
    """Round each score's points at its own decimal place."""
    # Python's `round` gives the float that the short decimal is read as. Adding zero turns -0.0 into 0.0.
    return np.array(
        [[round(value, own) + 0.0 for value, own in zip(row, places, strict=True)] for row in table.tolist()]
    )


def _without_repeats(term: Term) -> Term:
    """Merge neighbouring bins of values that have the same points."""
    grid = term.grid
    binnings = list(term.binnings)
    for axis, binning in enumerate(binnings):
        lines = grid.swapaxes(0, axis)[: binning.n_values].reshape(binning.n_values, -1)
        groups = np.append(0, np.diff(lines, axis=0).any(1).cumsum())
        _, kept = np.unique(binning.with_gaps(groups), return_index=True)
        if len(kept) > 1:
            binnings[axis] = binning.merged(groups)
            grid = grid.take(kept, axis)
    return replace(term, binnings=tuple(binnings), table=grid.reshape(-1, grid.shape[-1]))


def _card_term(term: Term, columns: Sequence[SlottedColumn], slots: Slots) -> card.Term:
    if len(term.binnings) == 2 and term.shape[0] < term.shape[1]:  # a tall table prints better than a wide one
        table = term.grid.swapaxes(0, 1).reshape(term.table.shape)
        term = replace(term, binnings=term.binnings[::-1], table=table)
    axes = tuple(_axis(binning, columns[binning.place]) for binning in term.binnings)
    support = np.bincount(term.leaves_of(slots), minlength=len(term.table))
    return card.Term(axes, tuple(map(tuple, term.table.tolist())), tuple(support.tolist()))


def _axis(binning: Binning, column: SlottedColumn) -> card.Axis:
    missing_bin, *code_bins = binning.bin_of_slot[column.slot_of_gap].tolist()
    axis = card.Axis(column.column, missing_bin, code_bins=tuple(code_bins))
    if column.slot_of_category is None:
        ends = np.flatnonzero(np.diff(binning.bin_of_slot[: column.n_values]))
        return replace(axis, cuts=tuple(column.cuts[slot] for slot in ends))
    bins = binning.bin_of_slot[column.slot_of_category]
    has_own_slot = column.slot_of_category[:-1] != column.slot_of_category[-1]
    groups = [np.flatnonzero(has_own_slot & (bins[:-1] == index)) for index in range(binning.n_values)]
    return replace(axis, groups=tuple(tuple(group.tolist()) for group in groups), other_bin=int(bins[-1]))
