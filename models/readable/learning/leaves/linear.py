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
_NOISE_TERMS = 30  # chosen from many, a formula's few terms fit as much noise as so many would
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
        pull = _SMOOTHING_ROWS / (_SMOOTHING_ROWS + len(rows))
        price = FORMULA_TERM_PRICE * price
        if len(rows) > _MAX_FITTED_ROWS:
            price = price * _MAX_FITTED_ROWS / len(rows)
            rows = self._rng.choice(rows, _MAX_FITTED_ROWS, replace=False)
        x = self.x.take(rows, axis=0)
        y = self.y.take(rows, axis=0)
        if start is None:
            return self._fit_with_signs(x, y, mean, price, start)

        # The targets are drawn towards the answers of `start`. That smooths as M5 does (Quinlan, 1992), but leaves the
        # formula short. What a term can save shrinks by the square of what is left, and so must its price.
        before = self.residuals(start, rows)
        leaf = self._fit_with_signs(x, y - pull * before, mean, price * (1 - pull) ** 2, start)
        due_pull = _pull_due_to_noise(before, self.residuals(leaf, rows))
        if due_pull > pull / 2:
            return leaf
        return self._fit_with_signs(x, y - due_pull * before, mean, price * (1 - due_pull) ** 2, leaf)

    def _fit_with_signs(self, x: Floats, y: Floats, mean: Floats, price: float, start: Leaf | None) -> Leaf:
        """Fit formulas, again and again without the terms whose weights go against a monotone column."""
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
            x = x * ~is_banned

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


def _pull_due_to_noise(residuals_before: Floats, residuals_after: Floats) -> float:
    """Return the share of a change of answers that noise could account for, as James and Stein's estimator has it."""
    change = np.square(residuals_before - residuals_after).sum()
    noise = np.square(residuals_after).sum() / len(residuals_after)
    return float(_NOISE_TERMS * noise / change) if change else 1.0


def _allowed_sign(term: Term, data: BinnedData) -> float:
    """Return the sign that a term's weight must have for its column to be monotone, or 0 if it is free."""
    if isinstance(term, BinCondition):
        return float(data.directions[term.feature] * (-1 if term.holds[0] else 1))
    return float(data.directions[term])
