"""The coarse model that comes closest to a teacher's answers, at a price for each leaf."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treetune.models.scorecard.config import ScorecardConfig
from treetune.models.scorecard.learning.likelihood import Gaussian, Likelihood
from treetune.models.scorecard.learning.newton import Design, NewtonStep, scores_of
from treetune.models.scorecard.learning.sample import Sample
from treetune.models.scorecard.learning.slots import Floats, Index, SlottedColumn
from treetune.models.scorecard.learning.student.monotone import is_constrained, made_monotone
from treetune.models.scorecard.learning.student.segmentation import best_groups
from treetune.models.scorecard.learning.terms import Term

_ITERATIONS = 8
_LOOSER_PRIOR = 200.0  # the teacher's answers have no noise, so the prior only has to fill leaves without rows
_LEAST_VARIANCE = 3.0
_EMPTY_WEIGHT = 1e-3
_FIRST_PAIR_BINS = 4
_LEAST_LOSS = 1e-3  # of a row, so that a table without noise has a price too


@dataclass(eq=False)
class _Piece:
    """One of the teacher's terms, and what the card has made of it.

    Args:
        fine: The teacher's term, whose bins are those that can be merged.
        design: Which leaf of `fine` each row reaches.
        groups: For each axis, the card's bin of each of the teacher's bins of values.
        coarse: The card's term.
        gain: By how much the loss would rise without it, were the other terms left as they are.
    """

    fine: Term
    design: Design
    groups: list[Index]
    coarse: Term
    gain: float = np.inf

    def expanded(self) -> Floats:
        """Return the card's table on the teacher's bins, as a grid."""
        grid = self.coarse.grid
        for axis, binning in enumerate(self.fine.binnings):
            grid = grid.take(binning.with_gaps(self.groups[axis]), axis)
        return grid


class Student:
    """A card for one set of training rows. It starts as the teacher, and each `shrink` goes on from the last.

    Args:
        teacher: Terms that add up to its scores, the base first. Several may read the same columns.
        columns: All that they read.
        sample: The training rows.
        likelihood: The loss.
        config: The caps on terms, pairs and cuts.
    """

    def __init__(
        self,
        teacher: Sequence[Term],
        columns: Sequence[SlottedColumn],
        sample: Sample,
        likelihood: Likelihood,
        config: ScorecardConfig,
    ) -> None:
        self._columns = columns
        self._slots = sample.slots
        self._config = config
        self._scores = scores_of(teacher, sample.slots)
        if isinstance(likelihood, Gaussian):
            likelihood = Gaussian.of_residuals(self._scores - sample.y)
        self._likelihood = likelihood
        # An RMSE changes by half the share that its squares do.
        loss = likelihood.loss(self._scores, sample.y) * (2 if isinstance(likelihood, Gaussian) else 1)
        self._total_error = max(loss, _LEAST_LOSS * len(sample.y))
        self._y = likelihood.mean(self._scores.copy())
        self._teachers_curvature = likelihood.curvature(self._y)
        terms = _one_for_each_set_of_columns(teacher)
        if len(terms) < len(teacher):
            terms = self._fitted(terms)
        self._base = terms[0]
        self._pieces = [
            _Piece(term, Design([term], sample.slots), [np.arange(own.n_values) for own in term.binnings], term)
            for term in terms[1:]
        ]
        # A column's own term may come back, once the pairs that stood in for it have gone.
        self._mains = [piece for piece in self._pieces if len(piece.groups) == 1]

    def shrink(self, price: float) -> list[Term]:
        """Place every term's cuts again, refit the points, and return the card's terms.

        Args:
            price: The share by which each leaf must lower the error.
        """
        # Pairs go first, so that what a dropped one held of a single column passes to that column's term.
        candidates = [*self._mains, *(piece for piece in self._pieces if piece not in self._mains)]
        for piece in reversed(candidates):
            self._update(piece, price * self._total_error)
        self._pieces = self._within_caps([piece for piece in candidates if piece.gain])
        for main in self._mains:
            if main not in self._pieces:
                main.coarse = replace(main.coarse, table=np.zeros_like(main.coarse.table))
        self._refit()
        if any(is_constrained(piece.fine.binnings, self._columns) for piece in self._pieces):
            # The joint step knows no directions. The free terms go last, to make up for what restoring them changes.
            for piece in sorted(self._pieces, key=lambda own: not is_constrained(own.fine.binnings, self._columns)):
                self._update(piece, price=None)
        return [self._base, *(piece.coarse for piece in self._pieces)]

    def _update(self, piece: _Piece, price: float | None) -> None:
        """Replace a term by the best one under a quadratic model of the loss. Without a price, its cuts stay."""
        before = piece.expanded()
        target, weights = self._newton_target(piece, before)
        binnings = piece.fine.binnings
        if price is not None:
            wanted = made_monotone(target, weights, binnings, self._columns)
            piece.groups = self._best_groups(piece, wanted, weights, price)

        merged = tuple(binning.merged(groups) for binning, groups in zip(binnings, piece.groups, strict=True))
        leaf_weights = _merged(weights, piece)
        means = made_monotone(_merged(target * weights, piece) / leaf_weights, leaf_weights, merged, self._columns)
        table = means.reshape(-1, means.shape[-1])
        leaf_weights = leaf_weights.reshape(table.shape)
        level = np.average(table, axis=0, weights=leaf_weights)
        table = table - level
        piece.gain = float((leaf_weights * np.square(table)).sum()) / 2
        if price is not None and (piece.gain <= price * len(table) or min(means.shape[:-1]) == 1):
            piece.gain = 0.0
            table = np.zeros_like(table)

        piece.coarse = replace(piece.fine, binnings=merged, table=table)
        self._base = replace(self._base, table=self._base.table + level)
        change = (piece.expanded() + level - before).reshape(-1, len(level))
        self._scores += piece.design.scores(change)

    def _newton_target(self, piece: _Piece, current: Floats) -> tuple[Floats, Floats]:
        """Return the best table on the teacher's bins, and the curvature of the loss in each of its entries."""
        mean = self._likelihood.mean(self._scores)
        # The larger curvature keeps the step short where the card is sure and the teacher is not.
        curvature = np.maximum(self._likelihood.curvature(mean), self._teachers_curvature)
        gradient = piece.design.totals(self._likelihood.gradient(mean, self._y)).reshape(current.shape)
        weights = piece.design.totals(curvature).reshape(current.shape) + _EMPTY_WEIGHT
        return current - gradient / weights, weights

    def _best_groups(self, piece: _Piece, target: Floats, weights: Floats, price: float) -> list[Index]:
        """Merge along each axis in turn, given the other's bins. A cut in a pair adds a whole line of leaves."""
        binnings = piece.fine.binnings
        groups = list(piece.groups)
        is_pair = len(binnings) == 2
        is_first = piece.coarse is piece.fine
        for turn, axis in enumerate([0, 1, 0] if is_pair else [0]):
            sums = (target * weights).swapaxes(0, axis)
            line_weights = weights.swapaxes(0, axis)
            n_leaves_a_bin = 1
            if is_pair:
                others = binnings[1 - axis].with_gaps(groups[1 - axis])
                sums = _merged_along(sums, others, 1)
                line_weights = _merged_along(line_weights, others, 1)
                n_leaves_a_bin = sums.shape[1]
                if is_first and not turn:  # the other axis still has all the teacher's bins
                    n_leaves_a_bin = min(n_leaves_a_bin, _FIRST_PAIR_BINS)
            n_values = binnings[axis].n_values
            line_weights = line_weights[:n_values].reshape(n_values, -1)
            values = sums[:n_values].reshape(n_values, -1) / line_weights
            is_ordered = binnings[axis].is_ordered
            most_bins = self._config.max_cuts + 1
            groups[axis] = best_groups(values, line_weights, is_ordered, price * n_leaves_a_bin, most_bins)
        return groups

    def _within_caps(self, pieces: list[_Piece]) -> list[_Piece]:
        """Drop the terms that gain least, down to the most pairs and terms that are allowed."""
        ranked = sorted(pieces, key=lambda piece: -piece.gain)
        extra_pairs = [piece for piece in ranked if len(piece.groups) == 2][self._config.max_pairs :]
        kept = [piece for piece in ranked if piece not in extra_pairs][: self._config.max_terms]
        return [piece for piece in pieces if piece in kept]

    def _refit(self) -> None:
        self._base, *refitted = self._fitted([self._base, *(piece.coarse for piece in self._pieces)])
        for piece, term in zip(self._pieces, refitted, strict=True):
            piece.coarse = term

    def _fitted(self, terms: Sequence[Term]) -> list[Term]:
        """Move all tables towards the teacher's answers, and take their scores as the card's."""
        step = NewtonStep(terms, Design(terms, self._slots), self._likelihood, self._y)
        moved, self._scores = step.take(_ITERATIONS)
        return moved


def _one_for_each_set_of_columns(teacher: Sequence[Term]) -> list[Term]:
    """Add up the terms that read the same columns, on the finest one's bins and under a looser prior."""
    versions = defaultdict(list)
    for term in teacher:
        versions[frozenset(term.places)].append(term)
    joined = []
    for terms in sorted(versions.values(), key=lambda terms: len(terms[0].binnings)):
        finest = max(terms, key=lambda term: len(term.table))
        table = np.sum([term.table_on(finest.binnings) for term in terms], axis=0)
        variance = max(_LOOSER_PRIOR * max(term.variance for term in terms), _LEAST_VARIANCE)
        joined.append(Term(finest.binnings, table, variance))
    return joined


def _merged(grid: Floats, piece: _Piece) -> Floats:
    """Add up a grid over the teacher's bins into one over the card's."""
    for axis, binning in enumerate(piece.fine.binnings):
        grid = _merged_along(grid, binning.with_gaps(piece.groups[axis]), axis)
    return grid


def _merged_along(grid: Floats, groups: Index, axis: int) -> Floats:
    members = (groups[:, None] == np.arange(groups.max() + 1)).astype(np.float64)
    return np.asarray(grid.swapaxes(axis, -1) @ members).swapaxes(axis, -1)
