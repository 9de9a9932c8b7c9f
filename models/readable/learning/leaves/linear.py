"""Fits sparse linear leaves: least squares for targets, and logistic regression for classes."""

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.binning import BinCondition, BinnedData, Floats, Index, Term
from treetune.models.readable.learning.hard_tree import Leaf
from treetune.models.readable.learning.leaves.candidate_terms import candidate_terms
from treetune.models.readable.learning.leaves.fitter import FORMULA_TERM_PRICE, LeafFitter
from treetune.models.readable.learning.leaves.forward_selection import select_forward
from treetune.models.readable.learning.leaves.logistic import LogisticLeafModel, classes_with_formulas

_ROWS_TO_CHOOSE_TERMS = 6_000
_MAX_FITTED_ROWS = 4_000
_SMOOTHING_ROWS = 50
_RIDGE = {"classification": 0.3, "regression": 0.24}  # times the shrinkage


class LinearLeafFitter(LeafFitter):
    """Fits leaves with a formula for each output. A leaf in which no term pays its price is a constant.

    The weights of a monotone column, and of the steps on it, have its sign.

    Args:
        data: The features from which the terms are made.
        y: [rows, outputs], the classes' probabilities or standardised targets.
        problem: The task.
        config: Sets the shrinkage, and the most terms in a formula.
        rng: Samples the rows of a large leaf.
    """

    def __init__(
        self, data: BinnedData, y: Floats, problem: Problem, config: ReadableConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(data, y, problem, config)
        self._rng = rng
        self._ridge = _RIDGE[problem.task] * config.shrinkage
        self.terms = candidate_terms(data, y, rng.permutation(data.training)[:_ROWS_TO_CHOOSE_TERMS])
        x = data.values(self.terms, np.arange(len(y))).T
        spread = x[data.training].std(0)
        self.x_mean = x[data.training].mean(0)
        self.x_spread = np.where(spread > 0, spread, np.inf)  # a constant term becomes zero
        self.x = np.ascontiguousarray((x - self.x_mean) / self.x_spread)
        self._signs = np.array([_allowed_sign(term, data) for term in self.terms])

    def fit(self, rows: Index, mean: Floats, price: float, start: Leaf | None = None) -> Leaf:
        if len(rows) < 2 * self._config.min_leaf_rows or not self.terms:
            return self.constant(mean)
        pull = 0.0 if start is None else _SMOOTHING_ROWS / (_SMOOTHING_ROWS + len(rows))
        price = FORMULA_TERM_PRICE * price * (1 - pull) ** 2  # what a term can save shrinks by that square
        if len(rows) > _MAX_FITTED_ROWS:
            price = price * _MAX_FITTED_ROWS / len(rows)
            rows = self._rng.choice(rows, _MAX_FITTED_ROWS, replace=False)
        x = self.x.take(rows, axis=0)
        y = self.y.take(rows, axis=0)
        if start is not None:  # as in M5 (Quinlan, 1992), but the formula stays as short as it was
            y -= pull * self.residuals(start, rows)
        is_banned = np.full(len(self.terms), False)
        while True:
            if self.classifies:
                leaf = self._fit_logistic(x, y, mean, price, start or self.constant(mean))
            else:
                leaf = self._fit_least_squares(x, y, price)
            if leaf.weights is None:
                return leaf
            leaf.weights[is_banned] = 0
            # A term enters with the right sign, but later ones may turn it.
            has_wrong_sign = (self._signs[:, None] * leaf.weights < 0).any(1)
            if not has_wrong_sign.any():
                return leaf if leaf.size else self.constant(mean)
            is_banned |= has_wrong_sign
            x[:, has_wrong_sign] = 0

    def _fit_least_squares(self, x: Floats, y: Floats, price: float) -> Leaf:
        bias, weights = self._select(x, y.T, np.ones_like(y.T), price)
        return Leaf(bias, weights, limits=(y.min(0), y.max(0)))

    def _fit_logistic(self, x: Floats, y: Floats, mean: Floats, price: float, start: Leaf) -> Leaf:
        """Choose terms for Newton's step from `start`, and find their best weights. Those of `start` compete too."""
        classes = classes_with_formulas(y)
        if not len(classes):
            return self.constant(mean)
        model = LogisticLeafModel(x, y, mean, classes, self._ridge, self._config.shrinkage)
        response, row_weights = model.working_response(start)
        _, weights = self._select(x, response, row_weights, price)
        selected = weights != 0
        fits = [model.fit(selected, price)]
        if start.weights is not None:
            selected_before = start.weights[:, classes] != 0
            if (selected_before != selected).any():
                fits.append(model.fit(selected_before, price))
        return min(fits, key=lambda fit: fit.cost).leaf

    def _select(self, x: Floats, target: Floats, row_weights: Floats, price: float) -> tuple[Floats, Floats]:
        return select_forward(x, target, row_weights, price, self._ridge, self._config.leaf_features, self._signs)


def _allowed_sign(term: Term, data: BinnedData) -> float:
    """Return the sign that a term's weight must have for its column to be monotone, or 0 if it is free."""
    if isinstance(term, BinCondition):
        return float(data.directions[term.feature] * (-1 if term.holds[0] else 1))
    return float(data.directions[term])
