"""Best-first growth: the leaf that gains most is split, again and again."""

import math
from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.alternation import improve_split, refit_leaves
from treetune.models.readable.learning.binning import Index
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, replace_subtree
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.splits.cart import cart_condition
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, Split
from treetune.models.training.deadline import Deadline

_MAX_ROWS_FOR_CART = 8_000
_STARTS_FOR_MANY_OUTPUTS = 4
_DIRECTION_UPDATES = 2
_ALTERNATIONS = 3


class _Stump(NamedTuple):
    """One split and its two leaves, with their cost on the rows of the leaf that they would replace."""

    node: DecisionNode
    cost: float


class _Candidate(NamedTuple):
    """A leaf, the stump that could replace it, and the cost that this would save."""

    leaf: RoutedNode
    stump: DecisionNode
    gain: float


def single_leaf(objective: Objective) -> Leaf:
    """Fit one leaf to all training rows: the tree from which growth starts."""
    root = objective.route_root(objective.leaves.constant(objective.leaves.prior))
    return objective.leaves.fit(root.rows, root.mean, objective.price)


def grow(tree: Subtree, n_leaves: int, objective: Objective, rng: np.random.Generator, deadline: Deadline) -> Subtree:
    """Split leaves until there are `n_leaves`, no split pays its price, or time is up.

    While growth is behind time, a leaf gets CART's split and no more thought.
    """
    unsearched = [routed for routed in objective.route_all(tree) if isinstance(routed.node, Leaf)]
    n_new_splits = n_leaves - len(unsearched)
    n_searches = len(unsearched) + 2 * n_new_splits
    n_searched = 0
    seconds = deadline.seconds_left
    loss = float(objective.losses(tree, objective.data.training).sum())
    objective.estimate_noise(loss)

    candidates: list[_Candidate] = []
    for _ in range(n_new_splits):
        for leaf in unsearched:
            n_searched += 1
            # The first splits have the most rows, so they may take more than an even share of the time.
            on_time = deadline.seconds_left >= seconds * (1 - (n_searched / n_searches) ** 0.5)
            candidate = _best_candidate(leaf, objective, rng, thorough=on_time)
            if candidate is not None:
                candidates.append(candidate)
        if not candidates:
            break
        best = candidates.pop(max(range(len(candidates)), key=lambda index: candidates[index].gain))
        tree = replace_subtree(tree, best.leaf.node, best.stump)
        unsearched = list(objective.route_children(best.stump, best.leaf))
        loss -= best.gain
        objective.estimate_noise(loss)
        if not deadline.seconds_left:
            break
    return tree


def _best_candidate(
    routed: RoutedNode, objective: Objective, rng: np.random.Generator, *, thorough: bool
) -> _Candidate | None:
    """Search for the best way to split a leaf. Return None if it does not pay its price."""
    leaf = routed.node
    if not isinstance(leaf, Leaf) or objective.data.count_real(routed.rows) < 2 * objective.config.min_leaf_rows:
        return None
    starts = _starts(leaf, routed, objective) if thorough else [leaf]
    stumps = []
    for start in starts:
        split = _cart_split(start, routed.rows, objective, rng)
        stumps.append(_fit_stump(DecisionNode(split, leaf, leaf), routed, objective))
    best = min(stumps, key=lambda stump: stump.cost)
    if thorough:
        best = _improve_stump(best, routed, objective, rng)
    gain = objective.cost(leaf, routed.rows) - best.cost
    return _Candidate(routed, best.node, gain) if gain > 0 else None


def _starts(leaf: Leaf, routed: RoutedNode, objective: Objective) -> list[Leaf]:
    """List the leaves whose residuals are each worth one of CART's splits."""
    if leaf.weights is not None:  # a formula may gain where its errors change, or where its answers do
        return [leaf, objective.leaves.constant(routed.mean)]
    if objective.leaves.n_outputs > 2:  # each start draws another direction among the outputs
        return [leaf] * _STARTS_FOR_MANY_OUTPUTS
    return [leaf]


def _cart_split(leaf: Leaf, rows: Index, objective: Objective, rng: np.random.Generator) -> Split:
    """Return CART's split of a leaf's residuals, which are projected on one direction among the outputs."""
    data = objective.data
    rows = rows[:: math.ceil(len(rows) / _MAX_ROWS_FOR_CART)]
    residuals = objective.leaves.residuals(leaf, rows)
    residuals -= residuals.mean(0)
    flat_bins = data.flat_bins(rows)
    counts = data.histogram(flat_bins)
    direction = rng.normal(size=residuals.shape[1]) * residuals.std(0) ** 2
    condition = cart_condition(data, flat_bins, counts, residuals @ direction)
    if residuals.shape[1] > 2:
        for _ in range(_DIRECTION_UPDATES):
            direction = data.holds(condition, rows) @ residuals  # the one in which the two sides differ
            condition = cart_condition(data, flat_bins, counts, residuals @ direction)
    return ConjunctiveSplit((condition,))


def _fit_stump(start: DecisionNode, routed: RoutedNode, objective: Objective) -> _Stump:
    """Fit the two leaves of `start` to the rows of `routed`. With too few rows on one side the cost is infinite."""
    yes, no = objective.route_children(start, routed)
    node = DecisionNode(start.split, refit_leaves(yes, objective), refit_leaves(no, objective))
    if objective.has_too_few_rows(yes) or objective.has_too_few_rows(no):
        return _Stump(node, math.inf)
    return _Stump(node, objective.cost(node, routed.rows))


def _improve_stump(best: _Stump, routed: RoutedNode, objective: Objective, rng: np.random.Generator) -> _Stump:
    """Fit the split to the leaves and the leaves to the split, a few times."""
    for turn in range(_ALTERNATIONS):
        split = improve_split(best.node, routed.rows, objective, rng, from_scratch=turn == 0)
        if split is best.node.split:
            break
        stump = _fit_stump(DecisionNode(split, best.node.yes, best.node.no), routed, objective)
        if stump.cost < best.cost:
            best = stump
    return best
