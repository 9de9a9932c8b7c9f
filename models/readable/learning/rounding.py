"""From a draft to rules: numbers in the user's units, with no more digits than change the answers."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from treetune.models.readable.decimals import significant, to_precision
from treetune.models.readable.learning.draft import Branch, Drafting, Node, Place
from treetune.models.readable.learning.leaves import Leaf
from treetune.models.readable.learning.splits import AllOf, Sum
from treetune.models.readable.learning.table import FIRST_LEVEL_BIN, MISSING_BIN, OTHER_BIN, Floats, Index, Term, Test
from treetune.models.readable.rules import (
    TIE,
    Answer,
    Condition,
    Fork,
    Formula,
    Question,
    Rule,
    Rules,
    Summand,
    inputs_of,
)

_LOSS_A_SPLIT = 3e-4  # the share of the tree's loss that rounding one split may add
_ERROR_A_TERM = 0.05  # in log-odds, or as a share of the tree's typical error
_LOSS_A_LEAF = 0.004
_MOST_DIGITS = 4
_RARE_SHARE = 0.005


def as_rules(tree: Node, drafting: Drafting, y_mean: Floats, y_spread: Floats) -> Rules:
    """`y_mean` and `y_spread` undo the standardising of a regression's targets."""
    root = _Rounding(tree, drafting, y_mean, y_spread).rule(drafting.at_root(tree))
    numbers = {of if isinstance(of, int) else of.column for of in inputs_of(root)}
    return Rules(root, tuple(fill for fill in drafting.table.fills.items() if fill[0] in numbers))


class _Rounding:
    def __init__(self, tree: Node, drafting: Drafting, y_mean: Floats, y_spread: Floats) -> None:
        self._drafting, self._table, self._leaves = drafting, drafting.table, drafting.leaves
        self._y_mean, self._y_spread = y_mean, y_spread
        losses = drafting.losses(tree, self._table.training)
        self._slack = _LOSS_A_SPLIT * float(losses.sum()) + drafting.price / 2
        typical_error = max(math.sqrt(2 * losses.mean() / len(y_spread)), 1e-4)
        self._error = _ERROR_A_TERM * (1.0 if self._leaves.classifies else typical_error)

    def rule(self, place: Place) -> Rule:
        if isinstance(node := place.node, Leaf):
            return self._answer(node, place)
        if isinstance(node.split, Sum):
            node = self._with_short_numbers(node, node.split, place.rows)
        elif node.split.inverted:
            node = Branch(AllOf(node.split.tests), node.no, node.yes)
        yes, no = self._drafting.children(node, place)
        if not len(yes.rows) or not len(no.rows):
            return self.rule(yes if len(yes.rows) else no)
        sides = self.rule(yes), self.rule(no)
        return sides[0] if sides[0] == sides[1] else Fork(self._question(node.split, place.rows), *sides)

    def _with_short_numbers(self, branch: Branch, split: Sum, rows: Index) -> Branch:
        """The weightiest term comes first and is positive, and the smallest weight of a number is 1."""
        values, weights = self._table.values(split.terms, rows), np.array(split.weights)
        order = np.argsort(-np.abs(weights) * values.std(1), kind="stable")
        terms, values, weights = tuple(split.terms[n] for n in order), values[order], weights[order]
        unit = min((abs(w) for w, term in zip(weights, terms, strict=True) if w and isinstance(term, int)), default=1)
        holds = split.holds(self._table, rows)
        if weights[0] < 0:
            branch, holds, unit = Branch(split, branch.no, branch.yes), ~holds, -unit
        regret, n_yes = self._drafting.regret(branch, rows), int(holds.sum())
        if n_yes in (0, len(rows)):
            return replace(branch, split=AllOf((), inverted=not n_yes))

        everywhere = self._table.values(terms, self._table.training[:: 1 + len(self._table.training) // 20_000])
        options = []
        for digits in range(1, _MOST_DIGITS + 1):
            short = np.array([significant(weight / unit, digits) for weight in weights])
            totals = short @ values - TIE * (np.abs(short) @ np.abs(values))
            all_totals, margins = short @ everywhere, 4 * TIE * (np.abs(short) @ np.abs(everywhere))
            for threshold in _short_thresholds(totals, n_yes):
                # Unless all is in whole numbers, a sum that equals its threshold may exceed it in binary arithmetic.
                tied = everywhere[:, np.abs(all_totals - threshold) <= margins]
                ties = len(terms) > 1 and bool(tied.size and ((tied % 1).any() or (short % 1).any()))
                cost = float(regret @ (totals <= threshold))
                options.append((ties, cost, replace(branch, split=Sum(terms, tuple(short.tolist()), threshold))))
                if not ties and cost <= regret @ holds + self._slack:
                    return options[-1][2]
        return min(options, key=lambda option: option[:2])[2]

    def _question(self, split: AllOf | Sum, rows: Index) -> Question:
        if isinstance(split, Sum):
            if len(split.terms) == 1 and isinstance(view := split.terms[0], int):
                return Question((Condition(self._table.views[view].column, "at_most", cut=split.threshold),))
            return Question(summands=tuple(map(self._summand, split.weights, split.terms)), threshold=split.threshold)
        tests = list(split.tests)
        for test in split.tests:  # the splits above may have made one needless
            others = AllOf(tuple(other for other in tests if other is not test))
            if self._table.holds(test, rows)[others.holds(self._table, rows)].all():
                tests.remove(test)
        return Question(tuple(sorted(map(self._condition, tests), key=lambda held: (held.column, held.cut))))

    def _summand(self, weight: float, term: Term) -> Summand:
        return Summand(weight, self._condition(term) if isinstance(term, Test) else self._table.views[term].column)

    def _condition(self, test: Test) -> Condition:
        view, first = self._table.views[test.view], bool(test.holds[0])
        if view.kind == "gap":
            return Condition(view.column, "missing", negated=first)
        if view.kind == "number":
            last = int((test.holds == first).sum()) - 1
            return Condition(view.column, "at_most", negated=not first, cut=view.marks[last])
        listed = test.holds != test.holds[OTHER_BIN]
        codes = sorted(int(code) for code, among in zip(view.marks, listed[FIRST_LEVEL_BIN:], strict=False) if among)
        missing = bool(listed[MISSING_BIN])
        return Condition(view.column, "among", bool(test.holds[OTHER_BIN]), codes=tuple(codes), missing=missing)

    def _answer(self, leaf: Leaf, place: Place) -> Answer:
        if leaf.weights is None:
            if self._leaves.classifies:
                return _percentages(place.mean)
            leaf = Leaf(place.mean, np.zeros((len(self._leaves.terms), len(place.mean))))
        x = self._leaves.x.take(place.rows, axis=0)
        centres, spreads = x.mean(0), x.std(0)
        formulas = (self._formula(leaf, output, centres, spreads) for output in range(self._leaves.n_outputs))
        needed = (f for f in formulas if f.bias or f.summands or not self._leaves.classifies)
        return Answer(tuple(needed) or (Formula(1, 0.0),))

    def _formula(self, leaf: Leaf, output: int, centres: Floats, spreads: Floats) -> Formula:
        leaves, offset, scale = self._leaves, self._y_mean[output], self._y_spread[output]
        weights = np.zeros(len(centres)) if leaf.weights is None else leaf.weights[:, output]
        error, effects = self._error * scale, np.abs(weights) * spreads
        bias, summands = offset + scale * (leaf.bias[output] + weights @ centres), []
        for term in np.argsort(-effects, kind="stable")[: int((effects > 1e-9).sum())]:
            unit = leaves.x_spread[term]
            if weight := to_precision(weights[term] * scale / unit, error / (spreads[term] * unit)):
                summands.append(self._summand(weight, leaves.terms[term]))
                bias -= weight * (centres[term] * unit + leaves.x_mean[term])  # the leaf's mean answer stays
        limits = None
        if summands and leaf.limits is not None:
            low, high = (to_precision(offset + scale * limit[output], error) for limit in leaf.limits)
            limits = low, high
        return Formula(output, to_precision(bias, error), tuple(summands), limits)


def _short_thresholds(totals: Floats, n_yes: int) -> Iterator[float]:
    """Near the one that `n_yes` of the totals meet, the coarsest first."""
    last_yes = np.partition(totals, n_yes - 1)[n_yes - 1]
    above = totals[totals > last_yes + 1e-6 * totals.std()]
    middle = float(last_yes + (above.min() if len(above) else last_yes)) / 2
    coarsest = -math.floor(math.log10(totals.std() or abs(middle) or 1.0))
    for places in range(coarsest, coarsest + 6):
        near = {round(round(middle, places) + step * 10.0**-places, places) + 0.0 for step in (-1, 0, 1)}
        yield from sorted(near, key=lambda threshold: (abs(threshold - middle), threshold))


def _percentages(shares: Floats) -> Answer:
    """They sum to 100, and none is 0. Rare classes are given as one."""
    ranked = np.argsort(-shares, kind="stable")
    n_listed = max(1, int((shares >= _RARE_SHARE).sum()))
    if len(shares) - n_listed < 2:
        n_listed = len(shares)
    parts = shares[ranked[:n_listed]]
    parts = np.maximum(parts if n_listed == len(shares) else np.append(parts, shares[ranked[n_listed:]].sum()), 1e-9)
    entropy = max(float(-parts @ np.log(parts)), 0.05)
    for places in range(8):
        units = np.maximum(1, np.round(parts * 10 ** (places + 2)))
        units[parts.argmax()] += 10 ** (places + 2) - units.sum()
        rounded = units / units.sum()
        if units.min() > 0 and parts @ np.log(parts / rounded) <= _LOSS_A_LEAF * entropy:
            break
    percents = [round(float(count) / 10**places, places) for count in units]
    listed = tuple(zip(ranked[:n_listed].tolist(), percents, strict=False))
    return Answer(percents=listed, rest_percent=sum(percents[n_listed:]))
