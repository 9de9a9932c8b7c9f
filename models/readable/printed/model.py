"""A readable tree's answers, and their reasons: the turns of the row's path, and the terms of its leaf."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.answers.effects import Effects, take_outputs
from treetune.models.base.printed import PrintedModel
from treetune.models.readable.printed.following import Floats, Follower, leaf_scores
from treetune.models.readable.rules import LeafRule, Question, Rule, Rules, SplitRule, column_of, walk


class _Node(NamedTuple):
    """A rule with the mean answer of its training rows, and their count. A leaf has its index, a split its children."""

    rule: Rule
    answer: Floats
    n_rows: float
    leaf: int = -1
    children: tuple["_Node", ...] = ()


class PrintedTree(PrintedModel):
    """A readable tree.

    Each turn moves the answer from one node's mean to the next one's, and the columns that it asks about share that
    change. A linear leaf's terms share the rest, by how far each is from its mean in that leaf.
    """

    def __init__(self, rules: Rules, problem: Problem) -> None:
        super().__init__(problem)
        self._rules = rules
        self._follower = Follower(rules)

    def scores(self, x: NDArray[Any]) -> Floats:
        scores = np.empty((len(x), self.problem.n_outputs))
        for leaf, rows in self._follower.rows_by_leaf(x):
            if len(rows):
                scores[rows] = leaf_scores(leaf, self._follower.values(leaf.summands, x[rows]), self.problem.n_outputs)
        return scores

    def effects(self, x: NDArray[Any], outputs: NDArray[np.intp], owners: NDArray[np.intp]) -> Effects:
        by_column = np.zeros((*outputs.shape, owners.max() + 1))
        leaves = np.empty(len(x), dtype=np.intp)
        waiting = [(self._root, np.arange(len(x)))]
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node.rule, LeafRule):
                leaves[rows] = node.leaf + 1
                credits = self._leaf_credits(node.rule, node.leaf, x[rows], outputs[rows])
            else:
                is_yes = self._follower.answers(node.rule.question, x[rows])
                yes, no = node.children
                waiting += [(child, rows[taken]) for child, taken in ((yes, is_yes), (no, ~is_yes)) if taken.any()]
                changes = take_outputs(np.where(is_yes[:, None], yes.answer, no.answer) - node.answer, outputs[rows])
                credits = self._turn_credits(node.rule.question, x[rows], changes)
            for column, credit in credits:
                by_column[rows, :, owners[column]] += credit
        return Effects("path", self._root.answer[outputs], by_column, leaves)

    @cached_property
    def _centres(self) -> list[Floats]:
        """Each leaf's mean values of its summands, [1, summands]. An earlier release's tree did not store them."""
        leaves = [rule for rule in walk(self._rules.root) if isinstance(rule, LeafRule)]
        usual = [[self._follower.usual_value(summand.of) for summand in leaf.summands] for leaf in leaves]
        return [np.array([centres], dtype=np.float64) for centres in self._rules.centres or usual]

    @cached_property
    def _root(self) -> _Node:
        leaf_indices = count()

        def node_of(rule: Rule) -> _Node:
            if isinstance(rule, SplitRule):
                children = node_of(rule.yes), node_of(rule.no)
                weights = [child.n_rows for child in children]
                answer = np.average([child.answer for child in children], axis=0, weights=weights)
                return _Node(rule, answer, sum(weights), children=children)
            leaf = next(leaf_indices)
            answer = self.decode(leaf_scores(rule, self._centres[leaf], self.problem.n_outputs))[0]
            return _Node(rule, answer, max(self._rules.support[leaf], 1e-9) if self._rules.support else 1.0, leaf)

        return node_of(self._rules.root)

    def _turn_credits(self, question: Question, x: NDArray[Any], changes: Floats) -> Iterator[tuple[int, Floats]]:
        """Share a turn's change: among a sum's terms by their size, or among the conditions that fail, or else all."""
        follower = self._follower
        terms = [summand.of for summand in question.summands] or list(question.conditions)
        if question.summands:
            distances = follower.values(question.summands, x) - list(map(follower.usual_value, terms))
            parts = np.abs(distances * [summand.weight for summand in question.summands])
        else:
            parts = 1 - np.column_stack([follower.value(term, x) for term in terms])
        parts[~parts.any(axis=1)] = 1
        for term, share in zip(terms, (parts / parts.sum(axis=1, keepdims=True)).T, strict=True):
            yield column_of(term), share[:, None] * changes

    def _leaf_credits(
        self, leaf: LeafRule, index: int, x: NDArray[Any], outputs: NDArray[np.intp]
    ) -> Iterator[tuple[int, Floats]]:
        values = self._follower.values(leaf.summands, x)
        if not values.size:
            return
        ends = (self._centres[index], values)
        n_outputs = self.problem.n_outputs
        usual, own = (leaf_scores(leaf, end, n_outputs) for end in ends)
        unclipped = np.subtract(*(leaf_scores(leaf, end, n_outputs, is_clipped=False) for end in reversed(ends)))
        if self.problem.task == "regression":
            usual, own = map(self.decode, (usual, own))
        kept = np.divide(own - usual, unclipped, out=np.ones_like(own), where=unclipped != 0)
        distances = iter((values - self._centres[index]).T)
        for formula in leaf.formulas:
            slopes = self._slopes(usual, own, outputs, formula.output) * kept[:, [formula.output]]
            for summand in formula.summands:
                yield column_of(summand.of), slopes * summand.weight * next(distances)[:, None]

    def _slopes(self, usual: Floats, own: Floats, outputs: NDArray[np.intp], moved: int) -> Floats:
        """Return the mean slope of the followed outputs in one score, so that slopes times changes add up exactly.

        For probabilities that is the logarithmic mean Divisia decomposition (Ang, 2004) of the softmax.
        """
        is_moved = (outputs == moved).astype(np.float64)
        if self.problem.task == "regression":
            return np.asarray(is_moved)
        usual_total, own_total = (np.logaddexp.reduce(end, axis=1, keepdims=True) for end in (usual, own))
        share = np.exp(_log_of_mean(usual[:, [moved]], own[:, [moved]]) - _log_of_mean(usual_total, own_total))
        probability = np.exp(take_outputs(_log_of_mean(usual - usual_total, own - own_total), outputs))
        return np.asarray(probability * (is_moved - share))


def _log_of_mean(first: Floats, second: Floats) -> Floats:
    """Return the logarithm of two numbers' logarithmic mean, given their logarithms."""
    gap = np.maximum(np.abs(first - second), 1e-300)
    return np.asarray(np.maximum(first, second) + np.log(-np.expm1(-gap) / gap))
