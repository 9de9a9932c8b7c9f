"""A term's banded algebra, against the same in dense matrices."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from treetune.models.scorecard.learning.likelihood import Softmax
from treetune.models.scorecard.learning.newton import Design, NewtonStep, scores_of, stacked
from treetune.models.scorecard.learning.terms import Binning, Posterior, Term

NUMBER = Binning(0, np.arange(6), 4, np.array([0.2, 0.5, 0.3]))
SHORT_NUMBER = Binning(1, np.arange(2), 2, np.array([1.0]))
CATEGORY = Binning(2, np.arange(3), 3, None)


def dense_precision(term):
    matrices = [np.ones((1, 1))]
    for binning in term.binnings:
        diagonal, below = binning.precision
        matrices.append(np.diag(diagonal) + np.diag(below[:-1], -1) + np.diag(below[:-1], 1))
    return reduce(np.kron, matrices) / term.variance


@pytest.mark.parametrize(
    "binnings", [(), (NUMBER,), (CATEGORY,), (NUMBER, SHORT_NUMBER), (CATEGORY, NUMBER), (NUMBER, CATEGORY)]
)
def test_a_terms_own_system_is_solved_exactly(binnings):
    rng = np.random.default_rng(0)
    term = Term.empty(binnings, n_scores=2, variance=0.7)
    term = replace(term, table=rng.normal(size=term.table.shape))
    curvature = rng.random(term.table.shape)
    precision = dense_precision(term)
    np.testing.assert_allclose(term.prior_gradient(), precision @ term.table)
    solved = Posterior(term, curvature).solve(term.table)
    np.testing.assert_allclose(precision @ solved + curvature * solved, term.table)


def test_newton_steps_reach_the_point_where_the_penalised_loss_is_flat():
    rng = np.random.default_rng(0)
    slots = np.array([rng.integers(size, size=300) for size in (6, 2, 3)], np.int16)
    y = np.eye(3, dtype=np.float32)[(slots[0] + slots[2] * rng.integers(2, size=300)) % 3]
    terms = [Term.empty(binnings, 3) for binnings in [(), (NUMBER,), (CATEGORY,), (CATEGORY, NUMBER)]]
    design = Design(terms, slots)
    for _ in range(8):
        terms, scores = NewtonStep(terms, design, Softmax(), y).take(20)
    np.testing.assert_allclose(scores, scores_of(terms, slots), atol=1e-4)
    gradient = design.totals(Softmax().mean(scores) - y) + np.concatenate([term.prior_gradient() for term in terms])
    assert np.abs(gradient).max() < 0.02 < np.abs(stacked(terms)).max()


def test_a_table_moves_to_other_bins_of_the_same_columns():
    coarse = NUMBER.merged(np.array([0, 0, 1, 1]))
    term = Term((coarse, CATEGORY), np.arange(12.0)[:, None], 1.0)
    moved = Term((CATEGORY, NUMBER), term.table_on((CATEGORY, NUMBER)), 1.0)
    slots = np.array([np.arange(18) % 6, np.zeros(18), np.arange(18) // 6], np.int16)
    np.testing.assert_array_equal(scores_of([moved], slots), scores_of([term], slots))
