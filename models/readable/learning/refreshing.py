"""New leaves for a tree whose splits stay. A leaf's old answer counts as a few rows, so an empty one keeps it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import lsq_linear, minimize
from scipy.special import log_softmax, softmax

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.readable.learning.rounding.leaves import round_to_percents
from treetune.models.readable.learning.rounding.monotone import with_leaves, with_ordered_leaves
from treetune.models.readable.printed.following import Floats, Follower, leaf_scores
from treetune.models.readable.rules import Condition, Formula, LeafRule, Rules, SplitRule, walk
from treetune.models.tabular.decimals import to_precision

_CURVATURE_OF_A_ROW = 0.1  # of the log loss, about
_ERROR_A_TERM = 0.02  # in log-odds, or as a share of the leaf's typical error
_KEPT = "Its splits are those of the model that it was refitted from. Only its leaves were fitted to this data."


def refreshed(rules: Rules, problem: Problem, rows: Examples, prior_rows: float) -> Rules:
    """Return the rules with each leaf's percentages, or its formulas' numbers, fitted to `rows`."""
    follower = Follower(rules)
    leaves = []
    support = []
    for leaf, own in follower.rows_by_leaf(rows.x):
        values = follower.values(leaf.summands, rows.x[own])
        leaves.append(_fitted(leaf, problem, values, rows.y[own], prior_rows) if len(own) else leaf)
        support.append(len(own))
    fitted = Rules(with_leaves(rules.root, iter(leaves), keeps_splits=True), rules.fills, tuple(support), (_KEPT,))
    questions = [rule.question for rule in walk(rules.root) if isinstance(rule, SplitRule)]
    if not any(_direction(condition, problem) for question in questions for condition in question.conditions):
        return fitted
    return replace(fitted, root=with_ordered_leaves(fitted, problem, keeps_splits=True).root)


def _direction(term: int | Condition, problem: Problem) -> int:
    """Return 1 if the answer may only rise with a term, -1 if it may only fall, and 0 if it is free."""
    if isinstance(term, int):
        return problem.features[term].monotone
    return problem.features[term.column].monotone * (1 if term.negated else -1) * (term.kind == "at_most")


def _fitted(leaf: LeafRule, problem: Problem, values: Floats, y: Floats, prior_rows: float) -> LeafRule:
    n_outputs = problem.n_outputs
    if not leaf.formulas:
        old = softmax(leaf_scores(leaf, values[:1], n_outputs)[0])
        return round_to_percents((np.bincount(y, minlength=n_outputs) + prior_rows * old) / (len(y) + prior_rows))
    parts = np.split(values, np.cumsum([len(formula.summands) for formula in leaf.formulas])[:-1], axis=1)
    designs = [_Design(formula, part, problem) for formula, part in zip(leaf.formulas, parts, strict=True)]
    scores = leaf_scores(leaf, values, n_outputs, is_clipped=False)
    if problem.task == "classification":
        changes = _softmax_changes(designs, scores, y, _CURVATURE_OF_A_ROW * prior_rows)
        return LeafRule(
            tuple(design.changed(change, _ERROR_A_TERM) for design, change in zip(designs, changes, strict=True))
        )
    formulas = []
    for design in designs:
        residuals = (y - scores)[:, design.formula.output]
        x = design.x
        ridge = np.sqrt(prior_rows) * np.eye(x.shape[1])
        change = lsq_linear(np.vstack([x, ridge]), np.pad(residuals, (0, len(ridge))), design.bounds.T, "bvls").x
        typical_error = max(np.sqrt(np.square(residuals - x @ change).mean()), 1e-4 * np.abs(y).max(), 1e-300)
        formulas.append(design.changed(change, _ERROR_A_TERM * typical_error))
    return LeafRule(tuple(formulas))


class _Design:
    """A formula's terms on its leaf's rows: a 1, and each term standardised.

    Attributes:
        x: [rows, 1 + summands]
        bounds: The least and the greatest change of each weight that keeps a monotone column's direction.
    """

    def __init__(self, formula: Formula, values: Floats, problem: Problem) -> None:
        self.formula = formula
        self._values = values
        self._centres = values.mean(axis=0)
        self._spreads = values.std(axis=0)
        standardised = (values - self._centres) / np.where(self._spreads > 0, self._spreads, 1)
        self.x = np.column_stack([np.ones(len(values)), standardised])
        self.bounds = np.tile([-np.inf, np.inf], (self.x.shape[1], 1))
        is_reversed = problem.task == "classification" and formula.output == 0
        for place, summand in enumerate(formula.summands):
            direction = _direction(summand.of, problem) * (-1 if is_reversed else 1)
            if direction:
                self.bounds[place + 1, int(direction < 0)] = -summand.weight * self._spreads[place]

    def changed(self, change: Floats, error: float) -> Formula:
        """Add a change of the standardised weights to the formula, and round its numbers to within `error` each."""
        formula = self.formula
        mean = formula.bias + self._centres @ [summand.weight for summand in formula.summands] + change[0]
        summands = [
            replace(summand, weight=to_precision(summand.weight + step / spread, error / spread)) if spread else summand
            for summand, step, spread in zip(formula.summands, change[1:], self._spreads, strict=True)
        ]
        weights = np.array([summand.weight for summand in summands])
        bias = to_precision(mean - self._centres @ weights, error)
        limits = formula.limits
        if limits:
            answers = bias + self._values @ weights
            limits = (
                to_precision(min(answers.min(), limits[0]), error),
                to_precision(max(answers.max(), limits[1]), error),
            )
        return Formula(formula.output, bias, tuple(summands), limits)


def _softmax_changes(designs: list[_Design], scores: Floats, y: Floats, penalty: float) -> list[Floats]:
    """Find the changes of the formulas that lower the log loss most, with a ridge on each."""
    ends = np.cumsum([design.x.shape[1] for design in designs])
    truth = y[:, None] == np.arange(scores.shape[1])

    def loss_and_gradient(changes: Floats) -> tuple[float, Floats]:
        moved = scores.copy()
        for design, change in zip(designs, np.split(changes, ends[:-1]), strict=True):
            moved[:, design.formula.output] += design.x @ change
        logarithms = log_softmax(moved, axis=1)
        errors = np.exp(logarithms) - truth
        gradient = np.concatenate([design.x.T @ errors[:, design.formula.output] for design in designs])
        return penalty * float(changes @ changes) / 2 - logarithms[truth].sum(), gradient + penalty * changes

    bounds = np.concatenate([design.bounds for design in designs])
    found = minimize(loss_and_gradient, np.zeros(ends[-1]), jac=True, bounds=bounds, options={"maxiter": 200})
    return np.split(found.x, ends[:-1])
