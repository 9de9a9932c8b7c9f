"""Adding up a card's points as a person would. Imports no torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.answers.effects import Effects, take_outputs
from treetune.models.base.printed import PrintedModel
from treetune.models.scorecard.card import Axis, Scorecard, Term


class PrintedCard(PrintedModel):
    """A scorecard, whose reasons are its points. Those of two classes are the positive one's log-odds."""

    def __init__(self, card: Scorecard, problem: Problem) -> None:
        super().__init__(problem)
        self._card = card
        self._scores_log_odds = len(card.base) < problem.n_outputs
        self._grids = [np.reshape(term.points, (*term.shape, -1)) for term in card.terms]

    def scores(self, x: NDArray[Any]) -> NDArray[np.float64]:
        total = np.tile(np.array(self._card.base, dtype=np.float64), (len(x), 1))
        for term, grid in zip(self._card.terms, self._grids, strict=True):
            total += grid[bins_of(term, x, self.problem)]
        return np.pad(total, ((0, 0), (1, 0))) if self._scores_log_odds else total

    def effects(self, x: NDArray[Any], outputs: NDArray[np.intp], owners: NDArray[np.intp]) -> Effects:
        by_column = np.zeros((*outputs.shape, owners.max() + 1))
        for term, grid in zip(self._card.terms, self._grids, strict=True):
            bins = bins_of(term, x, self.problem)
            for axis, share in zip(term.axes, _shares(term, grid), strict=True):
                by_column[..., owners[axis.column]] += self._followed(share[bins], outputs)
        return Effects("points", self._followed(np.tile(self._card.base, (len(x), 1)), outputs), by_column)

    def _followed(self, points: NDArray[np.float64], outputs: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.where(outputs == 1, points, -points) if self._scores_log_odds else take_outputs(points, outputs)


def bins_of(term: Term, x: NDArray[Any], problem: Problem) -> tuple[NDArray[np.intp], ...]:
    """Return each encoded row's bin on each of a term's axes."""
    return tuple(_bins(axis, x, problem) for axis in term.axes)


def _bins(axis: Axis, x: NDArray[Any], problem: Problem) -> NDArray[np.intp]:
    cells = x[:, axis.column]
    is_gap = np.isnan(cells)
    if axis.groups:
        by_code = np.full(problem.features[axis.column].n_categories + 1, axis.other_bin)  # a new one, -1, is the last
        for index, group in enumerate(axis.groups):
            by_code[list(group)] = index
        bins = by_code[np.where(is_gap, -1, cells).astype(np.intp)]
    else:
        bins = np.searchsorted(np.array(axis.cuts, dtype=np.float32), cells)
    if not axis.code_bins:
        return np.where(is_gap, axis.missing_bin, bins)
    codes = np.nan_to_num(x[:, axis.column + 1], nan=-1).astype(np.intp)
    return np.where(is_gap, np.array([*axis.code_bins, axis.missing_bin])[codes], bins)


def _shares(term: Term, grid: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Split a term's points among its axes. Of a pair, each gets what its bin gives on average, and half the rest."""
    if len(term.axes) == 1:
        return [grid]
    support = np.reshape(term.support, term.shape)
    of_first = np.average(grid, axis=1, weights=support.sum(axis=0), keepdims=True)
    of_second = np.average(grid, axis=0, weights=support.sum(axis=1), keepdims=True)
    return [(grid + of_first - of_second) / 2, (grid + of_second - of_first) / 2]
