"""The step that moves all terms' tables together. Correlated columns would make one term at a time very slow."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from treetune.models.scorecard.learning.likelihood import Likelihood, Matrix
from treetune.models.scorecard.learning.slots import Floats
from treetune.models.scorecard.learning.terms import Posterior, Slots, Term

_TOLERANCE = 1e-3  # of the conjugate gradients' residual, beside the first
_HALVINGS = 8


class Design:
    """Which leaf of each term each row reaches, as a sparse matrix [rows, leaves of all terms]."""

    def __init__(self, terms: Sequence[Term], slots: Slots) -> None:
        starts = np.cumsum([0, *(len(term.table) for term in terms)])
        leaves = np.empty((len(terms), slots.shape[1]), np.int32)
        for number, term in enumerate(terms):
            leaves[number] = term.leaves_of(slots) + starts[number]
        row_starts = np.arange(0, leaves.size + 1, len(terms), dtype=np.int32)
        shape = (slots.shape[1], starts[-1])
        self._matrix = sparse.csr_array((np.ones(leaves.size, np.float32), leaves.T.ravel(), row_starts), shape)
        self._transposed = self._matrix.T
        self._parts = [slice(start, stop) for start, stop in pairwise(starts)]

    def scores(self, tables: Floats) -> Matrix:
        """Add up each row's leaves. [leaves, scores] -> [rows, scores]"""
        return np.asarray(self._matrix @ tables.astype(np.float32))

    def totals(self, by_row: Matrix) -> Floats:
        """Add up each leaf's rows. [rows, scores] -> [leaves, scores]"""
        return np.asarray(self._transposed @ by_row, np.float64)

    def split(self, stacked: Floats) -> list[Floats]:
        """Part an array over all leaves into one for each term."""
        return [stacked[part] for part in self._parts]


def stacked(terms: Sequence[Term]) -> Floats:
    """Return all tables, one below the other."""
    return np.concatenate([term.table for term in terms])


def scores_of(terms: Sequence[Term], slots: Slots) -> Matrix:
    """Return the sum of the terms for each row."""
    scores = np.zeros((slots.shape[1], terms[0].table.shape[1]), np.float32)
    for term in terms:
        scores += term.table.astype(np.float32).take(term.leaves_of(slots), axis=0)
    return scores


class NewtonStep:
    """One damped Newton step on the loss and the priors, solved by conjugate gradients.

    Each term's own system is the preconditioner.

    Args:
        terms: Where to start.
        design: Of those terms and the training rows.
        likelihood: The loss.
        y: The targets, or another model's means.

    Attributes:
        curvature: Each row's, at the start.
        posteriors: Each term's own system, at the start.
    """

    def __init__(self, terms: Sequence[Term], design: Design, likelihood: Likelihood, y: Matrix) -> None:
        self._terms = terms
        self._design = design
        self._likelihood = likelihood
        self._y = y
        self._tables = stacked(terms)
        self._scores = design.scores(self._tables)
        self._mean = likelihood.mean(self._scores)
        self.curvature = likelihood.curvature(self._mean)
        self._leaf_curvature = design.totals(self.curvature)
        self.posteriors = list(map(Posterior, terms, design.split(self._leaf_curvature)))

    def take(self, n_iterations: int) -> tuple[list[Term], Matrix]:
        """Return the moved terms and their scores, after at most `n_iterations` of conjugate gradients."""
        prior_gradient = np.concatenate([term.prior_gradient() for term in self._terms])
        gradient = prior_gradient + self._design.totals(self._likelihood.gradient(self._mean, self._y))
        step, prior_times_step = self._solve(-gradient, n_iterations)
        change = self._design.scores(step)
        loss = self._likelihood.loss(self._scores, self._y)
        for halvings in range(_HALVINGS):
            length = 0.5**halvings
            scores = self._scores + length * change
            added_penalty = length * np.vdot(step, prior_gradient + length / 2 * prior_times_step)
            if self._likelihood.loss(scores, self._y) + added_penalty <= loss:
                tables = self._design.split(self._tables + length * step)
                return [replace(term, table=table) for term, table in zip(self._terms, tables, strict=True)], scores
        return list(self._terms), self._scores

    def _solve(self, residual: Floats, n_iterations: int) -> tuple[Floats, Floats]:
        """Return the step, and the priors' precision times it."""
        step = np.zeros_like(residual)
        prior_times_step = np.zeros_like(residual)
        direction = np.zeros_like(residual)
        prior_times_direction = np.zeros_like(residual)
        sizes: list[float] = []
        for _ in range(n_iterations):
            parts = zip(self.posteriors, self._design.split(residual), strict=True)
            solved = np.concatenate([posterior.solve(part) for posterior, part in parts])
            sizes.append(float(np.vdot(residual, solved)))
            if sizes[-1] <= _TOLERANCE * sizes[0]:
                break
            momentum = sizes[-1] / sizes[-2] if len(sizes) > 1 else 0.0
            direction = solved + momentum * direction
            # The preconditioner is the priors plus the leaves' curvature, which gives this product for nothing.
            prior_times_direction = residual - self._leaf_curvature * solved + momentum * prior_times_direction
            by_row = self._likelihood.hessian_times(self._mean, self.curvature, self._design.scores(direction))
            product = prior_times_direction + self._design.totals(by_row)
            length = sizes[-1] / np.vdot(direction, product)
            step += length * direction
            prior_times_step += length * prior_times_direction
            residual = residual - length * product
        return step, prior_times_step
