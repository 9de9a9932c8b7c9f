"""Which two columns interact, and the bins on which their term is fitted."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from treetune.models.scorecard.learning.likelihood import Matrix
from treetune.models.scorecard.learning.slots import Floats, Index
from treetune.models.scorecard.learning.terms import Binning, Slots, Term

_TESTED_BINS = 8
_MOST_TESTED_ROWS = 30_000
_LEAST_EVIDENCE = 2.5  # in standard deviations of the test, where nothing interacts
_DAMPING = 1.0  # added to a corner's curvature, so that a few rows prove nothing


def coarser(main: Term, rows_by_bin: Index, n_bins: int) -> Binning:
    """Merge the bins of a term of one column into at most `n_bins` of values, keeping apart those that it does."""
    [binning] = main.binnings
    if binning.n_values <= n_bins:
        return binning
    if binning.distances is not None:
        places = np.append(0, binning.distances.cumsum()) / binning.distances.sum()
        return binning.merged(_numbered(np.minimum(places * n_bins, n_bins - 1)))
    # A common category gets a bin of its own, and rare ones share one with those of a like score.
    order = np.argsort(main.table[: binning.n_values, 0], kind="stable")
    weights = np.sqrt(rows_by_bin[order])
    places = (weights.cumsum() - weights / 2) / weights.sum()
    return binning.merged(_numbered(np.minimum(places * n_bins, n_bins - 1))[np.argsort(order)])


def rank_pairs(binnings: Sequence[Binning], slots: Slots, gradient: Matrix, variance: Matrix) -> list[tuple[int, int]]:
    """List the pairs of `binnings`, by index, for which a score test finds an interaction, the clearest first.

    Each column asks a few yes-or-no questions, and a pair's evidence is that of the best product of two. All of them
    are tested by a few matrix products.

    Args:
        binnings: One for each column that may interact.
        slots: The training rows.
        gradient: Of the loss, by each row's scores.
        variance: Of that gradient, where the model is right.
    """
    rows = slice(None, None, 1 + len(gradient) // _MOST_TESTED_ROWS)
    gradient = gradient[rows]
    weights = variance[rows].mean(1)
    questions = [_questions(binning, slots[binning.place, rows], weights) for binning in binnings]
    starts = np.cumsum([0, *map(len, questions[:-1])])
    answers = np.concatenate(questions)
    squares = np.square(answers)
    spread = (squares * weights) @ squares.T + _DAMPING / 16
    chi_square = sum(np.square((answers * column) @ answers.T) for column in gradient.T) / spread
    best = np.maximum.reduceat(np.maximum.reduceat(chi_square, starts, axis=0), starts, axis=1)
    n_scores = gradient.shape[1]
    evidence = (best - n_scores) / np.sqrt(2 * n_scores)
    pairs = [pair for pair in combinations(range(len(binnings)), 2) if evidence[pair] > _LEAST_EVIDENCE]
    return sorted(pairs, key=lambda pair: -evidence[pair])


def _questions(binning: Binning, slots: NDArray[np.int16], weights: Matrix) -> Matrix:
    """Return each row's answers as [questions, rows], centred so that a product holds little of either column alone."""
    bins = np.arange(binning.n_bins)
    row_bins = binning.bin_of_slot[slots]
    shares = np.bincount(row_bins, weights, binning.n_bins) / (weights.sum() or 1)
    alone = np.argsort(-shares, kind="stable")[:_TESTED_BINS] if not binning.is_ordered else bins[binning.n_values :]
    holds = [bins == index for index in alone]
    if binning.is_ordered or binning.n_values > _TESTED_BINS:
        last_bins = np.unique(np.linspace(0, binning.n_values - 1, _TESTED_BINS + 1)[1:-1].astype(np.intp))
        holds += [bins <= last for last in last_bins]
    table = np.array(holds, np.float64)
    return (table - table @ shares[:, None]).astype(np.float32).take(row_bins, axis=1)


def _numbered(places: Floats) -> Index:
    """Round down, and number the distinct results from 0."""
    return np.unique(places.astype(np.intp), return_inverse=True)[1]
