"""Puts the constant leaves of a tree with plain splits in order along the monotone columns.

A leaf is a box. A row can move from one box to another along a monotone column only if the split that parts them is on
that column, and they overlap in all others. Each such pair must be in order, and no other need be. This works on the
rounded rules, so nothing can disturb the order afterwards.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.learning.rounding.leaves import round_to_percents
from treetune.models.readable.learning.rounding.tree import rules_with_fills
from treetune.models.readable.rules import Condition, Formula, LeafRule, Rule, Rules, SplitRule, walk

_NEW = -1
_GAP = -2
_ANY_NUMBER = (-math.inf, math.inf)


@dataclass(frozen=True)
class _Box:
    """The rows that reach a node, or more. By column: a number's range, and the codes that a cell may have."""

    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    states: dict[int, frozenset[int]] = field(default_factory=dict)

    def where(self, condition: Condition, holds: bool, problem: Problem) -> "_Box":
        """Return the part in which the condition holds, or that in which it does not."""
        column = condition.column
        holds = holds != condition.negated
        if condition.kind == "at_most":
            low, high = self.ranges.get(column, _ANY_NUMBER)
            narrowed = (low, min(high, condition.cut)) if holds else (max(low, condition.cut), high)
            return replace(self, ranges=self.ranges | {column: narrowed})
        states = self.states.get(column, frozenset({_NEW, _GAP, *range(problem.features[column].n_categories)}))
        listed = {*condition.codes, _GAP} if condition.missing or condition.kind == "missing" else {*condition.codes}
        return replace(self, states=self.states | {column: states & listed if holds else states - listed})

    def overlaps(self, other: "_Box", but_for: int) -> bool:
        """Say whether a row of each may differ only in the number that the column `but_for` holds."""
        for column, (low, high) in self.ranges.items():
            other_low, other_high = other.ranges.get(column, _ANY_NUMBER)
            if column != but_for and max(low, other_low) >= min(high, other_high):
                return False
        return all(states & other.states.get(column, states) for column, states in self.states.items())


def with_ordered_leaves(rules: Rules, problem: Problem, keeps_splits: bool = False) -> Rules:
    """Return the rules with the nearest leaves that keep every `Feature.monotone`. `rules.support` weighs them.

    Splits that then make no difference are dropped, unless `keeps_splits`.
    """
    leaves = [rule for rule in walk(rules.root) if isinstance(rule, LeafRule)]
    leaves_below: list[list[int]] = []
    rising = [leaf for leaf, _ in _order_leaves(rules.root, _Box(), problem, leaves_below)]
    weights = [n_rows + 1 for n_rows in rules.support]

    def in_order(values: list[float], rounded: Callable[[float], float]) -> list[float]:
        ordered = [rounded(value) for value in _pool_adjacent_violators(values, weights, rising, leaves_below)]
        for leaf in rising:  # rounding may have swapped near neighbours
            ordered[leaf] = max(ordered[other] for other in [leaf, *leaves_below[leaf]])
        return ordered

    if problem.task == "classification":
        percents = in_order([dict(leaf.percents)[1] for leaf in leaves], _short_percent)
        new_leaves = [_two_classes(percent) for percent in percents]
    else:
        targets = [[leaf.formulas[output].bias for leaf in leaves] for output in range(problem.n_outputs)]
        targets = [in_order(values, partial(round, ndigits=max(map(_places, values)))) for values in targets]
        new_leaves = [LeafRule(tuple(map(Formula, range(len(row)), row))) for row in zip(*targets, strict=True)]
    return rules_with_fills(with_leaves(rules.root, iter(new_leaves), keeps_splits), dict(rules.fills))


def _order_leaves(rule: Rule, box: _Box, problem: Problem, leaves_below: list[list[int]]) -> list[tuple[int, _Box]]:
    """List the leaves under a rule, each after all that must not exceed it. Add those to its `leaves_below`."""
    if isinstance(rule, LeafRule):
        leaves_below.append([])
        return [(len(leaves_below) - 1, box)]
    (condition,) = rule.question.conditions
    yes = _order_leaves(rule.yes, box.where(condition, True, problem), problem, leaves_below)
    no = _order_leaves(rule.no, box.where(condition, False, problem), problem, leaves_below)
    direction = problem.features[condition.column].monotone
    if not direction or condition.kind != "at_most":
        return yes + no
    lower, upper = (yes, no) if (direction > 0) != condition.negated else (no, yes)
    for leaf, leaf_box in upper:
        leaves_below[leaf] += [other for other, other_box in lower if leaf_box.overlaps(other_box, condition.column)]
    return lower + upper


def _pool_adjacent_violators(
    values: list[float], weights: list[int], rising: list[int], leaves_below: list[list[int]]
) -> list[float]:
    """Give leaves that are out of order their common mean, by generalised PAV (Burdakov et al., 2006)."""
    pooled = list(values)
    blocks = [{leaf} for leaf in range(len(values))]
    for leaf in rising:
        while True:
            block = blocks[leaf]
            below = {other for member in block for other in leaves_below[member]} - block
            highest = max(below, key=pooled.__getitem__, default=leaf)
            if pooled[highest] <= pooled[leaf]:
                break
            block = block | blocks[highest]
            mean = sum(weights[member] * values[member] for member in block) / sum(weights[member] for member in block)
            for member in block:
                blocks[member] = block
                pooled[member] = mean
    return pooled


def _short_percent(percent: float) -> float:
    return dict(round_to_percents(np.array([1 - percent / 100, percent / 100])).percents)[1]


def _two_classes(second_percent: float) -> LeafRule:
    percents = [(0, round(100 - second_percent, _places(second_percent))), (1, second_percent)]
    return LeafRule(percents=tuple(sorted(percents, key=lambda listed: -listed[1])))


def _places(number: float) -> int:
    """Count a number's decimal places. For 1,200 they are -2."""
    return -int(Decimal(repr(number)).normalize().as_tuple().exponent)


def with_leaves(rule: Rule, leaves: Iterator[LeafRule], keeps_splits: bool) -> Rule:
    """Put in the new leaves, and drop the splits that no longer make a difference unless `keeps_splits`."""
    if isinstance(rule, LeafRule):
        return next(leaves)
    yes = with_leaves(rule.yes, leaves, keeps_splits)
    no = with_leaves(rule.no, leaves, keeps_splits)
    return yes if yes == no and not keeps_splits else SplitRule(rule.question, yes, no)
