"""New points for a card whose terms and cuts stay.

A term's old table, shifted and scaled to fit the new rows, is the prior of its new one. So a bin with many rows follows
them, one with few follows the old shape, and an effect that has faded or turned does so as a whole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.metrics import DEFAULT_METRICS, Array, get_metric
from treetune.models.scorecard.card import Scorecard, Term
from treetune.models.scorecard.learning.rounding import LEAST_NOISE, Units, rounded_points
from treetune.models.scorecard.learning.slots import Floats
from treetune.models.scorecard.learning.student.monotone import Ordered, in_order
from treetune.models.scorecard.printed import PrintedCard, bins_of

_PRIOR_ROWS = (3.0, 15.0, 75.0, 400.0, 3000.0)
_JUDGED_ROWS = 2000
_SWEEPS = 8
_LARGEST_STEP = 2.0  # in log-odds
_PULL_TO_THE_OLD_SCALE = 2.0  # in rows


def best_prior_rows(card: Scorecard, problem: Problem, folds: Sequence[tuple[Examples, Examples]]) -> float:
    """Choose how many rows the old shape counts as, by the first folds' training and validation rows."""
    n_folds = math.ceil(_JUDGED_ROWS / len(folds[0][1].y))
    metric = get_metric(DEFAULT_METRICS[problem.task])

    def error(prior_rows: float) -> float:
        return sum(
            metric.error(held.y, PrintedCard(refreshed(card, problem, training, prior_rows), problem).predict(held.x))
            for training, held in folds[:n_folds]
        )

    return min(_PRIOR_ROWS, key=error)


def refreshed(card: Scorecard, problem: Problem, rows: Examples, prior_rows: float) -> Scorecard:
    """Return the card with its points fitted to `rows` by backfitting, centred and rounded."""
    leaves = [np.ravel_multi_index(bins_of(term, rows.x, problem), term.shape) for term in card.terms]
    old_tables = [np.array(term.points) for term in card.terms]
    tables = [table.copy() for table in old_tables]
    base = np.array(card.base)
    loss = _Loss(problem, rows.y, len(base))
    scores = np.tile(base, (len(rows.y), 1))
    for table, own in zip(tables, leaves, strict=True):
        scores += table[own]
    for _ in range(_SWEEPS):
        gradients, curvatures = loss.derivatives(scores)
        shift = loss.damped(-gradients.sum(axis=0) / curvatures.sum(axis=0))
        base += shift
        scores += shift
        for term, old, table, own in zip(card.terms, old_tables, tables, leaves, strict=True):
            step = _updated(term, problem, old, table, own, loss, scores, prior_rows) - table
            table += step
            scores += step[own]
    return _finished(card, base, tables, leaves, loss.units(scores))


class _Loss:
    """The squared error, or the log loss, of some rows' scores."""

    def __init__(self, problem: Problem, y: Floats, n_scores: int) -> None:
        self._is_regression = problem.task == "regression"
        self._truth = y if self._is_regression else (y[:, None] == np.arange(problem.n_outputs))[:, -n_scores:]

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the first and the second, for each row and score."""
        if self._is_regression:
            return scores - self._truth, np.ones_like(scores)
        is_binary = scores.shape[1] == 1
        totals = np.logaddexp(scores, 0) if is_binary else np.logaddexp.reduce(scores, axis=1, keepdims=True)
        probabilities = np.exp(scores - totals)
        # All classes step at once, each as if the others stood still, which would overshoot.
        caution = 1.0 if is_binary else 1.5
        return probabilities - self._truth, caution * np.maximum(probabilities * (1 - probabilities), 1e-6)

    def damped(self, step: Floats) -> Floats:
        """Keep a Newton step within where the second derivative holds."""
        return step if self._is_regression else np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)

    def units(self, scores: Floats) -> Units:
        """Return what says how finely points are worth rounding."""
        ones = np.ones(scores.shape[1])
        if not self._is_regression:
            return Units(0 * ones, ones)
        least = LEAST_NOISE * np.where(self._truth.std(axis=0) > 0, self._truth.std(axis=0), 1)
        return Units(0 * ones, ones, np.maximum((scores - self._truth).std(axis=0), least))


def _updated(
    term: Term,
    problem: Problem,
    old: Floats,
    table: Floats,
    leaves: Array,
    loss: _Loss,
    scores: Floats,
    prior_rows: float,
) -> Floats:
    """Take a Newton step for one term's table, together with the shift and scale of its prior."""
    gradients, curvatures = loss.derivatives(scores)
    slopes, weights = (
        np.column_stack([np.bincount(leaves, column, len(table)) for column in each.T])
        for each in (gradients, curvatures)
    )
    a_row = curvatures.mean(axis=0)
    strength = prior_rows * a_row
    wanted = table - slopes / np.maximum(weights, 1e-12)
    trust = weights * strength / (weights + strength)
    old_mean, wanted_mean = (np.average(each, axis=0, weights=trust) for each in (old, wanted))
    shape = old - old_mean
    pull = _PULL_TO_THE_OLD_SCALE * a_row * np.square(shape).mean(axis=0) + 1e-300
    scale = ((trust * shape * wanted).sum(axis=0) + pull) / ((trust * shape**2).sum(axis=0) + pull)
    prior = wanted_mean + scale * shape
    stepped = table + loss.damped((weights * wanted + strength * prior) / (weights + strength) - table)
    ordered = [
        Ordered(place, axis.n_value_bins, problem.features[axis.column].monotone)
        for place, axis in enumerate(term.axes)
        if problem.features[axis.column].monotone
    ]
    grid_shape = (*term.shape, -1)
    return in_order(stepped.reshape(grid_shape), (weights + strength).reshape(grid_shape), ordered).reshape(table.shape)


def _finished(
    card: Scorecard, base: Floats, tables: Sequence[Floats], leaves: Sequence[Array], units: Units
) -> Scorecard:
    places = units.decimal_places(len(tables))
    terms = []
    for term, table, own in zip(card.terms, tables, leaves, strict=True):
        support = np.bincount(own, minlength=len(table))
        shares = support / len(own)
        points = rounded_points(table - shares @ table, places)
        base = base + shares @ (table - points)
        terms.append(replace(term, points=tuple(map(tuple, points.tolist())), support=tuple(support.tolist())))
    return Scorecard(tuple(rounded_points(base[None], places)[0].tolist()), tuple(terms))
