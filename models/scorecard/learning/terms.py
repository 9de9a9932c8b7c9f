"""A term while it is learned: a table of scores over its columns' bins, with a Gaussian prior.

Along a number the prior is a random walk, and among categories and gaps it is independent. A pair's precision is the
Kronecker product of its two axes'. All of these are banded, so a term's own Newton system is solved exactly.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from treetune.models.scorecard.learning.slots import Floats, Index, SlottedColumn

Slots = NDArray[np.int16]
"""[columns, rows]"""

# Both are beside a walk whose steps have a variance of 1 in all.
_LEVEL_PRECISION = 8.0
_CATEGORY_PRECISION = 6.0
_GAP_PRECISION = 2.0
_LEAST_DISTANCE = 1e-4  # keeps a pair's precision within what float64 can factor


@dataclass(frozen=True, eq=False)
class Binning:
    """One column's slots merged into bins. The bins of values come first, and each kind of gap keeps its own.

    Args:
        place: Which of the slotted columns.
        bin_of_slot: [slots]
        n_values: How many bins hold values.
        distances: For numbers: the prior variance of the step from each bin of values to the next.
    """

    place: int
    bin_of_slot: Index
    n_values: int
    distances: Floats | None

    @classmethod
    def finest(cls, place: int, column: SlottedColumn) -> Self:
        """Return the binning in which each slot is a bin."""
        return cls(place, np.arange(column.n_slots), column.n_values, column.distances)

    @cached_property
    def n_bins(self) -> int:
        """The number of all bins."""
        return int(self.bin_of_slot.max()) + 1

    @property
    def is_ordered(self) -> bool:
        """Whether the bins of values are ranges of a number."""
        return self.distances is not None

    def with_gaps(self, groups: Index) -> Index:
        """Extend the new bin of each bin of values to the bins of gaps, which stay apart."""
        return np.append(groups, groups.max() + 1 + np.arange(self.n_bins - self.n_values))

    def merged(self, groups: Index) -> Self:
        """Merge the bins of values. `groups` gives each one's new bin, and for a number it never falls."""
        distances = None
        if self.distances is not None:
            places = np.append(0, self.distances.cumsum())
            distances = np.diff(np.bincount(groups, places) / np.bincount(groups))
        bin_of_slot = self.with_gaps(groups)[self.bin_of_slot]
        return replace(self, bin_of_slot=bin_of_slot, n_values=int(groups.max()) + 1, distances=distances)

    @cached_property
    def precision(self) -> tuple[Floats, Floats]:
        """The prior's diagonal, and what stands below each of its entries."""
        diagonal = np.full(self.n_bins, _GAP_PRECISION)
        below = np.zeros(self.n_bins)
        if self.distances is None:
            diagonal[: self.n_values] = _CATEGORY_PRECISION
            return diagonal, below
        below[: self.n_values - 1] = -1 / np.maximum(self.distances, _LEAST_DISTANCE)
        diagonal[: self.n_values] = _LEVEL_PRECISION / self.n_values
        return diagonal - below - np.roll(below, 1), below


@dataclass(frozen=True, eq=False)
class Term:
    """Scores for each leaf, which is a bin of one column or a combination of two columns' bins.

    Args:
        binnings: One or two or, for the base, none.
        table: [leaves, scores]. The last binning changes fastest.
        variance: The scale of the prior.
    """

    binnings: tuple[Binning, ...]
    table: Floats
    variance: float

    @classmethod
    def empty(cls, binnings: tuple[Binning, ...], n_scores: int, variance: float = 1.0) -> Self:
        """Return a term that adds nothing yet."""
        return cls(binnings, np.zeros((math.prod(binning.n_bins for binning in binnings), n_scores)), variance)

    @property
    def places(self) -> tuple[int, ...]:
        """Which of the slotted columns it reads."""
        return tuple(binning.place for binning in self.binnings)

    @property
    def shape(self) -> tuple[int, ...]:
        """Each binning's number of bins."""
        return tuple(binning.n_bins for binning in self.binnings)

    @property
    def grid(self) -> Floats:
        """The table with a dimension for each binning, and then one for the scores."""
        return self.table.reshape(*self.shape, -1)

    def leaves_of(self, slots: Slots) -> Index:
        """Return the leaf that each row reaches."""
        leaves = np.zeros(slots.shape[1], np.intp)
        for binning in self.binnings:
            leaves *= binning.n_bins
            leaves += binning.bin_of_slot.take(slots[binning.place])
        return leaves

    def table_on(self, binnings: tuple[Binning, ...]) -> Floats:
        """Return the table on other bins of the same columns. A bin that spans several takes its first slot's."""
        axes = [self.places.index(binning.place) for binning in binnings]
        grid = self.grid.transpose(*axes, -1)
        for position, (axis, binning) in enumerate(zip(axes, binnings, strict=True)):
            _, first_slots = np.unique(binning.bin_of_slot, return_index=True)
            grid = grid.take(self.binnings[axis].bin_of_slot[first_slots], position)
        return grid.reshape(-1, self.table.shape[1])

    def prior_gradient(self) -> Floats:
        """Return the prior's precision times the table."""
        product = self.grid / self.variance
        for axis, binning in enumerate(self.binnings):
            diagonal, below = binning.precision
            along = product.swapaxes(axis, -1)
            multiplied = diagonal * along
            multiplied[..., :-1] += below[:-1] * along[..., 1:]
            multiplied[..., 1:] += below[:-1] * along[..., :-1]
            product = multiplied.swapaxes(axis, -1)
        return product.reshape(self.table.shape)


class Posterior:
    """A term's prior precision plus its rows' curvature [leaves, scores], factored. The scores are independent."""

    def __init__(self, term: Term, curvature: Floats) -> None:
        self.curvature = curvature
        bands = np.tile(_prior_bands(term).T, (curvature.shape[1], 1)).T
        bands[0] += curvature.T.ravel()
        self._factor, _ = lapack.dpbtrf(bands, lower=True, overwrite_ab=True)

    def solve(self, gradient: Floats) -> Floats:
        """Return the inverse times `gradient`, which is [leaves, scores] or [leaves, scores, several]."""
        by_score = gradient.swapaxes(0, 1)
        solution, _ = lapack.dpbtrs(self._factor, by_score.reshape(self._factor.shape[1], -1), lower=True)
        return np.asarray(solution).reshape(by_score.shape).swapaxes(0, 1)


def _prior_bands(term: Term) -> Floats:
    """Return the lower bands of the prior's precision, as LAPACK stores them."""
    if not term.binnings:
        return np.full((1, 1), 1 / term.variance)
    *outer, inner = term.binnings
    diagonal, below = inner.precision
    if not outer:
        return np.array([diagonal, below]) / term.variance
    outer_diagonal, outer_below = outer[0].precision
    width = inner.n_bins
    bands = np.zeros((width + 2 if outer[0].is_ordered else 2, len(term.table)))
    bands[0] = np.outer(outer_diagonal, diagonal).ravel()
    bands[1] = np.outer(outer_diagonal, below).ravel()
    if outer[0].is_ordered:
        bands[width - 1] += np.outer(outer_below, np.append(0, below[:-1])).ravel()
        bands[width] += np.outer(outer_below, diagonal).ravel()
        bands[width + 1] += np.outer(outer_below, below).ravel()
    return bands / term.variance
