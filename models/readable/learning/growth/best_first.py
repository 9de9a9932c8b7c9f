"""Best-first growth: the leaf that gains most is split, again and again."""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.alternation import improve_split, refit_leaves
from treetune.models.readable.learning.growth.exact import exact_split
from treetune.models.readable.learning.growth.scan import lead_for_constants, leads_for_formulas
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, count_leaves
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, Split
from treetune.models.training.deadline import Deadline

_MAX_DEPTH = 60  # trees are walked by recursion
_TRIED_LEADS = 2
_ROOT_REFITS = 2
_ALTERNATIONS = 2


class _Stump(NamedTuple):
    """One split and its two leaves, with their cost on the rows of the leaf that they would replace."""

    node: DecisionNode
    cost: float


class _Bud(NamedTuple):
    """A leaf that may be split. Fitting is put off until it is the most promising, so at first its gain is a guess."""

    leaf: RoutedNode
    depth: int
    splits: list[Split]
    gain: float
    stump: DecisionNode | None = None


def single_leaf(objective: Objective) -> Leaf:
    """Fit one leaf to all training rows: the tree from which growth starts."""
    root = objective.route_root(objective.leaves.constant(objective.leaves.prior))
    leaf = objective.leaves.fit(root.rows, root.mean, objective.price)
    for _ in range(_ROOT_REFITS if objective.leaves.classifies else 0):  # terms are chosen better near the optimum
        leaf = objective.leaves.fit(root.rows, root.mean, objective.price, start=leaf)
    return leaf


class Growth:
    """A tree that grows on demand, and can be had at every size that it has passed.

    Args:
        start: The tree to grow from.
        objective: Scores the leaves, and says which splits are allowed.
        rng: For the search of splits with several terms.
        as_cart: Whether to take CART's splits, which pay no price.
    """

    def __init__(self, start: Subtree, objective: Objective, rng: np.random.Generator, as_cart: bool = False) -> None:
        self._start = start
        self._objective = objective
        self._rng = rng
        self._as_cart = as_cart
        self._unsearched = [(routed, 0) for routed in objective.route_all(start) if isinstance(routed.node, Leaf)]
        self._buds: list[tuple[float, int, _Bud]] = []
        self._arrivals = itertools.count()
        self._stumps: dict[Subtree, DecisionNode] = {}  # by the leaf that each replaces, in the order of growth
        self._loss = float(objective.losses(start, objective.data.training).sum())
        objective.estimate_noise(self._loss)

    def tree(self, n_leaves: int, hurry: Deadline, stop: Deadline) -> Subtree:
        """Return the tree of `n_leaves`, or of fewer if no more splits pay their price.

        Args:
            n_leaves: The most leaves.
            hurry: From then on, a split gets one test and no more thought.
            stop: From then on, no leaf is split.
        """
        n_splits = n_leaves - count_leaves(self._start)
        while len(self._stumps) < n_splits and stop.seconds_left:
            if not self._split_best_leaf(hurry):
                break
        stumps = dict(itertools.islice(self._stumps.items(), max(n_splits, 0)))
        return _grafted(self._start, stumps)

    def _split_best_leaf(self, hurry: Deadline) -> bool:
        """Split one leaf, and say whether there was one to split."""
        for leaf, depth in self._unsearched:
            self._offer(self._scan(leaf, depth))
        self._unsearched = []
        while self._buds:
            bud = heapq.heappop(self._buds)[2]
            if bud.stump is None:
                self._offer(self._fit(bud, thorough=bool(hurry.seconds_left)))
                continue
            self._stumps[bud.leaf.node] = bud.stump
            self._unsearched = [(child, bud.depth + 1) for child in self._objective.route_children(bud.stump, bud.leaf)]
            self._loss -= bud.gain
            self._objective.estimate_noise(self._loss)
            return True
        return False

    def _offer(self, bud: _Bud | None) -> None:
        if bud is not None:
            heapq.heappush(self._buds, (-bud.gain, next(self._arrivals), bud))

    def _scan(self, routed: RoutedNode, depth: int) -> _Bud | None:
        """Find the splits that are worth trying at a leaf, if there are any."""
        objective = self._objective
        has_rows = objective.data.count_real(routed.rows) >= 2 * objective.config.min_leaf_rows
        if not (has_rows and objective.data.features and depth < _MAX_DEPTH and isinstance(routed.node, Leaf)):
            return None
        if self._as_cart:
            exact = exact_split(routed.rows, objective)
            return None if exact is None else _Bud(routed, depth, [exact.split], exact.gain)
        leads = leads_for_formulas(routed.node, routed.rows, objective)[:_TRIED_LEADS] if objective.leaves.terms else []
        lead = lead_for_constants(routed.rows, objective)  # a formula may also gain where its answers change
        if lead is not None:
            leads.append(lead)
        if not leads:
            return None
        return _Bud(routed, depth, [ConjunctiveSplit((each.condition,)) for each in leads], leads[0].gain)

    def _fit(self, bud: _Bud, *, thorough: bool) -> _Bud | None:
        """Fit the leaves of each of a bud's splits, and keep the best. Return None if it does not pay its price."""
        objective = self._objective
        routed = bud.leaf
        splits = bud.splits if thorough else bud.splits[:1]
        stumps = [_fit_stump(DecisionNode(split, routed.node, routed.node), routed, objective) for split in splits]
        best = min(stumps, key=lambda stump: stump.cost)
        if self._as_cart:
            return bud._replace(stump=best.node)
        if thorough and objective.config.split_features > 1:
            best = _improve_stump(best, routed, objective, self._rng)
        gain = objective.cost(routed.node, routed.rows) - best.cost
        return bud._replace(gain=gain, stump=best.node) if gain > 0 else None


def _grafted(tree: Subtree, stumps: dict[Subtree, DecisionNode]) -> Subtree:
    """Put each stump in the place of its leaf, at any depth."""
    tree = stumps.get(tree, tree)
    if isinstance(tree, Leaf):
        return tree
    return DecisionNode(tree.split, _grafted(tree.yes, stumps), _grafted(tree.no, stumps))


def _fit_stump(start: DecisionNode, routed: RoutedNode, objective: Objective) -> _Stump:
    """Fit the two leaves of `start` to the rows of `routed`. With too few rows on one side the cost is infinite."""
    yes, no = objective.route_children(start, routed)
    if objective.has_too_few_rows(yes) or objective.has_too_few_rows(no):
        return _Stump(start, math.inf)
    node = DecisionNode(start.split, refit_leaves(yes, objective), refit_leaves(no, objective))
    cost = objective.cost(node.yes, yes.rows) + objective.cost(node.no, no.rows)
    return _Stump(node, cost + objective.price * objective.size(node))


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
