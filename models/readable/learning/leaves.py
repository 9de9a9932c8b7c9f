"""What a leaf answers: a constant, or a few terms chosen one at a time."""

from dataclasses import dataclass

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.splits import most_explaining_test
from treetune.models.readable.learning.table import Floats, Index, Table, Term

MOST_LOG_ODDS = 8.0
_LEAF_TESTS = 48
_ROWS_TO_CHOOSE_TESTS = 6_000
_FITTED_ROWS = 4_000
_MOST_FORMULAS = 32
_ROWS_FOR_A_FORMULA = 2
_RIDGE = {"classification": 0.3, "regression": 0.09}  # times the shrinkage
_LEAST_TRUST = 3e-3  # a row that a formula is sure of still counts a little when its terms are chosen


@dataclass(frozen=True, eq=False)
class Leaf:
    """Gives standardised targets, or the classes' scores."""

    bias: Floats
    weights: Floats | None = None
    """[terms, outputs], mostly zeros."""
    limits: tuple[Floats, Floats] | None = None
    """Keep a formula from running away on a row that is unlike the leaf's."""

    @property
    def size(self) -> float:
        return 0 if self.weights is None else int(np.count_nonzero(self.weights))


class Leaves:
    """Fits and scores constant leaves. A loss is a negative log-likelihood: for a regression, at unit variance."""

    def __init__(self, y: Floats, problem: Problem, config: ReadableConfig) -> None:
        """`y` is [rows, outputs]: the classes' probabilities, or standardised targets."""
        self.classifies, self.n_outputs = problem.task == "classification", problem.n_outputs
        self.y, self._config = y, config
        self.prior = np.full(self.n_outputs, 1 / self.n_outputs if self.classifies else 0.0)
        self.terms: tuple[Term, ...] = ()
        self.x: Floats = np.empty((len(y), 0))
        """The terms, standardised."""
        self.x_mean, self.x_spread = np.empty(0), np.empty(0)

    def mean(self, rows: Index, parent: Floats) -> Floats:
        """The classes' shares or the mean targets, drawn towards the parent's."""
        total = np.ones(len(rows)) @ self.y.take(rows, axis=0)
        mean: Floats = (total + self._config.shrinkage * parent) / (len(rows) + self._config.shrinkage)
        return mean

    def constant(self, mean: Floats) -> Leaf:
        return Leaf(np.log(np.maximum(mean, 1e-12)) if self.classifies else mean)

    def fit(self, rows: Index, mean: Floats, price: float, start: Leaf | None = None) -> Leaf:
        return self.constant(mean)

    def outputs(self, leaf: Leaf, rows: Index) -> Floats:
        """[rows, outputs], or [1, outputs] for a constant."""
        if leaf.weights is None:
            return leaf.bias.reshape(1, -1)
        outputs: Floats = self.x.take(rows, axis=0) @ leaf.weights + leaf.bias
        return outputs if leaf.limits is None else outputs.clip(*leaf.limits)

    def losses(self, leaf: Leaf, rows: Index) -> Floats:
        outputs, y = self.outputs(leaf, rows), self.y.take(rows, axis=0)
        if not self.classifies:
            losses = np.square(outputs - y) @ np.full(self.n_outputs, 0.5)
        elif leaf.weights is None:
            losses = y @ -_log_softmax(outputs)[0]
        else:
            losses = -np.einsum("ro,ro->r", y, _log_softmax(outputs))
        return np.asarray(losses)

    def residuals(self, leaf: Leaf, rows: Index) -> Floats:
        outputs, y = self.outputs(leaf, rows), self.y.take(rows, axis=0)
        residuals: Floats = y - (np.exp(_log_softmax(outputs)) if self.classifies else outputs)
        return residuals


class LinearLeaves(Leaves):
    """Their terms are the numbers, and the tests that add most to one linear model of the whole table."""

    def __init__(
        self, table: Table, y: Floats, problem: Problem, config: ReadableConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(y, problem, config)
        self._rng = rng
        self.terms = _useful_terms(table, y, rng.permutation(table.training)[:_ROWS_TO_CHOOSE_TESTS])
        x = table.values(self.terms, np.arange(len(y))).T
        self.x_mean, spread = x[table.training].mean(0), x[table.training].std(0)
        self.x_spread = np.where(spread > 0, spread, np.inf)
        self.x = np.ascontiguousarray((x - self.x_mean) / self.x_spread)
        self._ridge = _RIDGE[problem.task] * config.shrinkage

    def fit(self, rows: Index, mean: Floats, price: float, start: Leaf | None = None) -> Leaf:
        if len(rows) < 2 * self._config.min_leaf_rows or not self.terms:
            return self.constant(mean)
        if len(rows) > _FITTED_ROWS:
            rows, price = self._rng.choice(rows, _FITTED_ROWS, replace=False), price * _FITTED_ROWS / len(rows)
        x, y = self.x.take(rows, axis=0), self.y.take(rows, axis=0)
        if self.classifies:
            leaf = self._logistic(x, y, mean, price, start or self.constant(mean))
        else:
            bias, weights = self._select(x, y.T, np.ones_like(y.T), price, self._ridge)
            leaf = Leaf(bias, weights, (y.min(0), y.max(0)))
        return leaf if leaf.weights is not None and leaf.weights.any() else self.constant(mean)

    def _select(self, x: Floats, target: Floats, trust: Floats, price: float, ridge: float) -> tuple[Floats, Floats]:
        """Forward selection for weighted least squares. `target` and `trust` are [formulas, rows]."""
        each, total = np.arange(len(target)), trust.sum(1, keepdims=True)
        x_mean, mean = trust @ x / total, (trust * target).sum(1, keepdims=True) / total
        pull = (trust * (target - mean)) @ x
        room = trust @ np.square(x) - total * x_mean**2 + ridge
        steps: list[tuple[Index, Floats, Floats]] = []  # pivots, rows of a Cholesky factor, and right-hand sides
        open_terms = np.full(pull.shape, True)
        for _ in range(min(self._config.leaf_features, x.shape[1])):
            gains = open_terms * pull**2 / (2 * np.maximum(room, ridge))
            best = gains.argmax(1)
            taken = gains[each, best] > price + 1e-12
            if not taken.any():
                break
            column = (trust * (x.T[best] - x_mean[each, best, None])) @ x
            column[each, best] += ridge
            for _, earlier, _ in steps:
                column -= earlier * earlier[each, best, None]
            scale = taken / np.sqrt(np.maximum(room[each, best], ridge))
            column, effect = column * scale[:, None], pull[each, best] * scale
            pull, room = pull - column * effect[:, None], room - column**2
            open_terms[each, best] &= ~taken
            steps.append((best, column, effect))
        weights = np.zeros_like(pull)
        for pivots, column, effect in reversed(steps):
            pivot = column[each, pivots]
            weights[each, pivots] += (effect - (column * weights).sum(1)) / np.where(pivot > 0, pivot, 1)
        return mean[:, 0] - (weights * x_mean).sum(1), weights.T

    def _logistic(self, x: Floats, y: Floats, mean: Floats, price: float, start: Leaf) -> Leaf:
        """Chooses terms for Newton's step from `start`, then finds their best weights."""
        counts = y.sum(0)
        own = np.argsort(-counts, kind="stable")[: min(_MOST_FORMULAS, int((counts >= _ROWS_FOR_A_FORMULA).sum()))]
        if len(own) < 2:
            return self.constant(mean)
        if self.n_outputs == 2:
            own = np.array([1])
        # The classes without a formula of their own share the score 0, and count as one in the fit.
        n_rest, doubt = self.n_outputs - len(own), self._config.shrinkage / 10 / len(y)
        target = (y.T[own] + doubt * mean[own, None]) / (1 + doubt)
        scores = start.bias + (np.zeros_like(y) if start.weights is None else x @ start.weights)
        shares = np.exp(_log_softmax(scores)).T[own]
        scores = scores.T[own] - (scores[:, 0] if len(own) == 1 else 0)
        trust, ridge = np.maximum(shares * (1 - shares), _LEAST_TRUST), self._ridge
        _, weights = self._select(x, scores + (target - shares) / trust, trust, price, ridge)
        rest = max(1 - mean[own].sum(), 1e-9) / n_rest if n_rest else 1.0
        centre = x.mean(0)

        def fitted(weights: Floats) -> tuple[float, Leaf]:
            terms, formulas = np.nonzero(weights)
            design = np.vstack([np.ones((len(own), len(y))), x.T[terms] - centre[terms, None]])
            owner = np.concatenate([np.arange(len(own)), formulas])
            theta = np.concatenate([np.log(mean[own] / rest), np.zeros(len(terms))])
            ridges = np.where(np.arange(len(owner)) < len(own), 1e-6, ridge)
            loss, theta = _newton(design, owner, target, n_rest, theta, ridges)
            bias, weights = np.zeros(self.n_outputs), np.zeros((x.shape[1], self.n_outputs))
            bias[own], weights[terms, own[formulas]] = theta[: len(own)], theta[len(own) :]
            limit = np.full(self.n_outputs, MOST_LOG_ODDS)
            limits = (-limit, limit) if len(own) == 1 else None
            return loss + price * len(terms), Leaf(bias - centre @ weights, weights, limits)

        options = [fitted(weights)]
        if start.weights is not None and ((start.weights[:, own] != 0) != (weights != 0)).any():
            options.append(fitted(start.weights[:, own]))
        return min(options, key=lambda option: option[0])[1]


def _newton(
    design: Floats, owner: Index, target: Floats, n_rest: int, theta: Floats, ridge: Floats
) -> tuple[float, Floats]:
    """Multinomial logistic regression in which each row of `design` counts for the score of its `owner` alone."""
    owned = (owner == np.arange(len(target))[:, None]).astype(np.float64)
    same_owner = owned.T @ owned

    def objective(theta: Floats) -> tuple[float, Floats]:
        scores = (owned * theta) @ design
        top = np.maximum(scores.max(0), 0 if n_rest else -np.inf)
        odds = np.exp(scores - top)
        total = odds.sum(0) + (n_rest * np.exp(-top) if n_rest else 0)
        return float((np.log(total) + top).sum() - np.vdot(scores, target) + ridge @ theta**2 / 2), odds / total

    loss, shares = objective(theta)
    for _ in range(8):
        weighted = design * shares[owner]
        gradient = np.einsum("pr,pr->p", design, (shares - target)[owner]) + ridge * theta
        hessian = same_owner * (weighted @ design.T) - weighted @ weighted.T + np.diag(ridge + 1e-3)
        step = np.linalg.solve(hessian, gradient)
        for length in (1, 0.4, 0.1, 0.02):
            new_loss, new_shares = objective(theta - length * step)
            if new_loss < loss:
                break
        else:
            break
        gain, loss, shares, theta = loss - new_loss, new_loss, new_shares, theta - length * step
        if gain < 0.02 * loss:
            break
    return loss, theta


def _useful_terms(table: Table, y: Floats, rows: Index) -> tuple[Term, ...]:
    terms: list[Term] = list(range(table.n_numbers))
    slots, left = table.slots(rows), y[rows] - y[rows].mean(0)
    counts, basis = table.histogram(slots), np.full((1, len(rows)), len(rows) ** -0.5)

    def explains_more(term: Term) -> bool:
        nonlocal left, basis
        values = table.values((term,), rows)[0]
        new = values - (basis @ values) @ basis
        if (norm := np.linalg.norm(new)) <= 1e-6 * np.linalg.norm(values):
            return False
        basis = np.vstack([basis, new / norm])
        left = left - np.outer(basis[-1], basis[-1] @ left)
        return True

    for term in terms:
        explains_more(term)
    for turn in range(_LEAF_TESTS):
        if explains_more(test := most_explaining_test(table, slots, counts, left[:, turn % left.shape[1]])):
            terms.append(test)
    return tuple(terms)


def _log_softmax(scores: Floats) -> Floats:
    if scores.shape[1] == 2:  # NumPy is slow to reduce so short an axis
        return np.asarray(scores - np.logaddexp(scores[:, :1], scores[:, 1:]))
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
