"""Multinomial logistic regression in one leaf, in which each class's formula has terms of its own."""

from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import Floats, Index, Mask
from treetune.models.readable.learning.hard_tree import Leaf
from treetune.models.readable.learning.leaves.fitter import log_softmax

_MAX_LOG_ODDS = 8.0
_MAX_FORMULAS = 32
_MIN_ROWS_FOR_A_FORMULA = 2
_MIN_ROW_WEIGHT = 3e-3  # a row that a formula is sure of still counts a little when its terms are chosen
_BIAS_RIDGE = 1e-6
_MAX_NEWTON_STEPS = 8
_STEP_LENGTHS = (1, 0.4, 0.1, 0.02)
_DAMPING = 1e-3
_MIN_RELATIVE_GAIN = 0.02


class LogisticFit(NamedTuple):
    """A fitted leaf, and its penalised loss plus the price of its terms."""

    leaf: Leaf
    cost: float


def classes_with_formulas(y: Floats) -> Index:
    """Choose the classes that get a formula: the commonest, or the second of two. A pure leaf gets none."""
    counts = y.sum(0)
    n_classes = min(_MAX_FORMULAS, int((counts >= _MIN_ROWS_FOR_A_FORMULA).sum()))
    if n_classes < 2:
        return np.empty(0, np.intp)
    if len(counts) == 2:
        return np.array([1])
    return np.argsort(-counts, kind="stable")[:n_classes]


class LogisticLeafModel:
    """The regression of one leaf's classes on its terms. The classes without a formula share the score 0.

    Args:
        x: [rows, terms]
        y: [rows, classes], as probabilities.
        mean: The leaf's shrunk shares of the classes.
        classes: Those with a formula.
        ridge: The penalty on the squared weights.
        shrinkage: Sets how far the labels are smoothed towards `mean`.
    """

    def __init__(self, x: Floats, y: Floats, mean: Floats, classes: Index, ridge: float, shrinkage: float) -> None:
        self._x = x
        self._centre = x.mean(0)
        self._classes = classes
        self._ridge = ridge
        self._n_classes = y.shape[1]
        self._n_others = self._n_classes - len(classes)
        smoothing = shrinkage / 10 / len(y)
        self._target = (y.T[classes] + smoothing * mean[classes, None]) / (1 + smoothing)  # [formulas, rows]
        share_of_each_other = max(1 - mean[classes].sum(), 1e-9) / self._n_others if self._n_others else 1.0
        self._first_biases = np.log(mean[classes] / share_of_each_other)

    def working_response(self, start: Leaf) -> tuple[Floats, Floats]:
        """Return the targets and row weights, as [formulas, rows], for which least squares is a step from `start`.

        They are those of iteratively reweighted least squares, for each class alone.
        """
        effects = np.zeros((len(self._x), self._n_classes)) if start.weights is None else self._x @ start.weights
        all_scores = start.bias + effects
        probabilities = np.exp(log_softmax(all_scores)).T[self._classes]
        scores = all_scores.T[self._classes]
        if self._n_classes == 2:  # the one formula gives the log-odds
            scores = scores - all_scores[:, 0]
        row_weights = np.maximum(probabilities * (1 - probabilities), _MIN_ROW_WEIGHT)
        return scores + (self._target - probabilities) / row_weights, row_weights

    def fit(self, selected: Mask, price: float) -> LogisticFit:
        """Find the best weights for the terms that are `selected`, which is [terms, formulas]."""
        terms, formulas = np.nonzero(selected)
        n_formulas = len(self._classes)
        # The parameters are each formula's bias, and then the selected weights.
        design = np.vstack([np.ones((n_formulas, len(self._x))), self._x.T[terms] - self._centre[terms, None]])
        formula_of = np.concatenate([np.arange(n_formulas), formulas])
        ridges = np.where(np.arange(len(formula_of)) < n_formulas, _BIAS_RIDGE, self._ridge)
        likelihood = _PenalisedLikelihood(design, formula_of, self._target, self._n_others, ridges)
        loss, theta = likelihood.minimise(np.concatenate([self._first_biases, np.zeros(len(terms))]))

        bias = np.zeros(self._n_classes)
        bias[self._classes] = theta[:n_formulas]
        weights = np.zeros((self._x.shape[1], self._n_classes))
        weights[terms, self._classes[formulas]] = theta[n_formulas:]
        limit = np.full(self._n_classes, _MAX_LOG_ODDS)
        limits = (-limit, limit) if self._n_classes == 2 else None
        return LogisticFit(Leaf(bias - self._centre @ weights, weights, limits), loss + price * len(terms))


class _PenalisedLikelihood:
    """The negative log-likelihood of parameters `theta`, plus a ridge penalty.

    Args:
        design: [parameters, rows], what each parameter multiplies.
        formula_of: [parameters], the one formula for whose score each counts.
        target: [formulas, rows], as probabilities.
        n_others: How many more classes there are, each with the score 0.
        ridges: [parameters]
    """

    def __init__(self, design: Floats, formula_of: Index, target: Floats, n_others: int, ridges: Floats) -> None:
        self._design = design
        self._formula_of = formula_of
        self._target = target
        self._n_others = n_others
        self._ridges = ridges
        self._membership = (formula_of == np.arange(len(target))[:, None]).astype(np.float64)  # [formulas, parameters]
        self._same_formula = self._membership.T @ self._membership

    def minimise(self, theta: Floats) -> tuple[float, Floats]:
        """Take a few of Newton's steps from `theta`, with backtracking, and return the loss and the parameters."""
        loss, probabilities = self._evaluate(theta)
        for _ in range(_MAX_NEWTON_STEPS):
            step = self._newton_step(theta, probabilities)
            for length in _STEP_LENGTHS:
                new_theta = theta - length * step
                new_loss, probabilities = self._evaluate(new_theta)
                if new_loss < loss:
                    break
            else:
                break
            gain = loss - new_loss
            loss = new_loss
            theta = new_theta
            if gain < _MIN_RELATIVE_GAIN * loss:
                break
        return loss, theta

    def _evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """Return the loss, and the probabilities as [formulas, rows]."""
        scores = (self._membership * theta) @ self._design
        top = np.maximum(scores.max(0), 0 if self._n_others else -np.inf)
        odds = np.exp(scores - top)
        total = odds.sum(0)
        if self._n_others:
            total = total + self._n_others * np.exp(-top)
        loss = (np.log(total) + top).sum() - np.vdot(scores, self._target) + self._ridges @ theta**2 / 2
        return float(loss), odds / total

    def _newton_step(self, theta: Floats, probabilities: Floats) -> Floats:
        errors = (probabilities - self._target)[self._formula_of]
        gradient = np.einsum("pr,pr->p", self._design, errors) + self._ridges * theta
        weighted = self._design * probabilities[self._formula_of]
        hessian = self._same_formula * (weighted @ self._design.T) - weighted @ weighted.T
        return np.asarray(np.linalg.solve(hessian + np.diag(self._ridges + _DAMPING), gradient))
