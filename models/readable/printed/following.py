"""The rules applied to encoded rows: each question's answer, each row's leaf, and each leaf's scores."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.models.readable.rules import TIE, Condition, LeafRule, Question, Rule, Rules, SplitRule, Summand

Floats = NDArray[np.float64]


class Follower:
    """Reads cells as a tree's rules do, with what a missing number counts as."""

    def __init__(self, rules: Rules) -> None:
        self._root = rules.root
        self._fills = {column: np.float32(fill) for column, fill in rules.fills}

    def value(self, term: int | Condition, x: NDArray[Any]) -> Floats:
        """Return a column's number, or a condition as 1 or 0."""
        if isinstance(term, int):
            return np.where(np.isnan(x[:, term]), self._fills.get(term, np.float32(0)), x[:, term]).astype(np.float64)
        cells = x[:, term.column]
        if term.kind == "at_most":
            holds = self.value(term.column, x) <= np.float32(term.cut)
        else:
            holds = np.isin(cells, term.codes) | (np.isnan(cells) & (term.missing or term.kind == "missing"))
        return np.asarray(holds != term.negated, dtype=np.float64)

    def values(self, summands: Sequence[Summand], x: NDArray[Any]) -> Floats:
        """Return what each summand's weight multiplies, [N, summands]."""
        return np.array([self.value(summand.of, x) for summand in summands]).reshape(len(summands), len(x)).T

    def usual_value(self, term: int | Condition) -> float:
        """Return a middling value of a term, for want of rows."""
        return float(self._fills.get(term, 0)) if isinstance(term, int) else 0.5

    def answers(self, question: Question, x: NDArray[Any]) -> NDArray[np.bool_]:
        """Say for each row whether the answer is yes."""
        if not question.summands:
            return np.asarray(np.all([self.value(condition, x) for condition in question.conditions], axis=0))
        terms = self.values(question.summands, x) * [summand.weight for summand in question.summands]
        return np.asarray(terms.sum(axis=1) - question.threshold <= TIE * np.abs(terms).sum(axis=1))

    def rows_by_leaf(self, x: NDArray[Any]) -> Iterator[tuple[LeafRule, NDArray[np.intp]]]:
        """Yield every leaf in the order of `walk`, with the positions of the rows that reach it."""
        waiting: list[tuple[Rule, NDArray[np.intp]]] = [(self._root, np.arange(len(x)))]
        while waiting:
            rule, rows = waiting.pop()
            if isinstance(rule, SplitRule):
                is_yes = self.answers(rule.question, x[rows]) if len(rows) else np.zeros(0, dtype=bool)
                waiting += [(rule.no, rows[~is_yes]), (rule.yes, rows[is_yes])]
            else:
                yield rule, rows


def leaf_scores(leaf: LeafRule, values: Floats, n_outputs: int, is_clipped: bool = True) -> Floats:
    """Return a leaf's scores [N, outputs], given the values of its `summands`. A percentage's is its logarithm."""
    n_unlisted = n_outputs - len(leaf.formulas or leaf.percents)
    scores = np.full((len(values), n_outputs), math.log(leaf.rest_percent / n_unlisted) if leaf.rest_percent else 0.0)
    for code, percent in () if leaf.formulas else leaf.percents:
        scores[:, code] = math.log(percent)
    first = 0
    for formula in leaf.formulas:
        last = first + len(formula.summands)
        terms = values[:, first:last] * [summand.weight for summand in formula.summands]
        score = sum(terms.T, np.full(len(values), formula.bias))  # in the printed order, which a query rounds alike
        scores[:, formula.output] = np.clip(score, *formula.limits) if formula.limits and is_clipped else score
        first = last
    return scores


def with_training_rows(rules: Rules, x: NDArray[Any]) -> Rules:
    """Return the rules with each leaf's count of these rows, and the mean of its terms among them."""
    follower = Follower(rules)
    support = []
    centres = []
    for leaf, rows in follower.rows_by_leaf(x):
        usual = [follower.usual_value(summand.of) for summand in leaf.summands]
        support.append(len(rows))
        centres.append(tuple(follower.values(leaf.summands, x[rows]).mean(axis=0).tolist() if len(rows) else usual))
    return replace(rules, support=tuple(support), centres=tuple(centres))
