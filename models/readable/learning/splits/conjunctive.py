"""Proposes conjunctive splits, by adding the best condition again and again."""

from collections.abc import Iterator

import numpy as np

from treetune.models.readable.learning.binning import N_BINS, OTHER_BIN, BinCondition, Floats
from treetune.models.readable.learning.splits.kinds import CATEGORY_SURCHARGE, ConjunctiveSplit
from treetune.models.readable.learning.splits.reduced_problem import ReducedProblem


def fresh_splits(reduced: ReducedProblem) -> Iterator[ConjunctiveSplit]:
    """Yield conjunctions built from nothing: those that pick out the yes side, then those that pick out the no side."""
    yield from _extensions(ConjunctiveSplit(()), reduced)
    yield from _extensions(ConjunctiveSplit((), inverted=True), reduced)


def neighbours(split: ConjunctiveSplit, reduced: ReducedProblem) -> Iterator[ConjunctiveSplit]:
    """Yield the split with each condition dropped in turn, and with others added in its place."""
    for dropped in range(len(split.conditions)):
        others = split.conditions[:dropped] + split.conditions[dropped + 1 :]
        yield from _extensions(ConjunctiveSplit(others, split.inverted), reduced)


def _extensions(split: ConjunctiveSplit, reduced: ReducedProblem) -> Iterator[ConjunctiveSplit]:
    """Yield the split unless it is empty, and then with one more condition at a time for as long as that pays."""
    sign = -1 if split.inverted else 1
    if split.conditions:
        yield split
    while len(split.conditions) < reduced.max_conditions:
        condition, saving = _best_condition(sign * _regret_where_all_hold(split.conditions, reduced), reduced)
        if split.conditions and saving <= reduced.price:
            return
        split = ConjunctiveSplit((*split.conditions, condition), split.inverted)
        yield split


def _regret_where_all_hold(conditions: tuple[BinCondition, ...], reduced: ReducedProblem) -> Floats:
    """Return the histogram of regret, as [features, bins], over the rows that meet every condition."""
    if not conditions:
        return reduced.regret_by_bin
    all_hold = ConjunctiveSplit(conditions).holds(reduced.data, reduced.sample_rows)
    return reduced.data.histogram(reduced.sample_bins[all_hold], reduced.sample_regret[all_hold])


def _best_condition(regret_by_bin: Floats, reduced: ReducedProblem) -> tuple[BinCondition, float]:
    """Return the condition with the least regret where it holds, and what it saves over one that always holds."""
    is_category = reduced.data.is_category
    total = regret_by_bin[0].sum()

    # A number is at most a cut, or above it.
    up_to_bin = regret_by_bin.cumsum(1)
    number_costs = [up_to_bin.min(1), total - up_to_bin.max(1)]

    # A category is in a set, or not in it. The set lists each category that saves more than its fee.
    fee = CATEGORY_SURCHARGE * reduced.price
    included = regret_by_bin < -fee
    excluded = regret_by_bin > fee
    included[:, OTHER_BIN] = False  # it has no name to list
    excluded[:, OTHER_BIN] = False
    category_costs = [((regret_by_bin + fee) * included).sum(1), total - ((regret_by_bin - fee) * excluded).sum(1)]

    costs = np.where(is_category, category_costs, number_costs)  # [plain or negated, features]
    negated, feature = divmod(int(costs.argmin()), len(regret_by_bin))
    if is_category[feature]:
        holds = ~excluded[feature] if negated else included[feature]
    elif negated:
        holds = np.arange(N_BINS) > up_to_bin[feature].argmax()
    else:
        holds = np.arange(N_BINS) <= up_to_bin[feature].argmin()
    return BinCondition(feature, holds), total - costs.min()
