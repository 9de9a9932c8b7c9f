"""Tree alternating optimisation (Carreira-Perpiñán and Tavallali, 2018): fit one node while the others stay fixed."""

from dataclasses import replace

import numpy as np

from treetune.models.readable.learning.binning import Index
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.splits.kinds import Split
from treetune.models.readable.learning.splits.reduced_problem import ReducedProblem
from treetune.models.readable.learning.splits.search import best_split
from treetune.models.training.deadline import Deadline


def alternate(tree: Subtree, objective: Objective, rng: np.random.Generator, deadline: Deadline) -> Subtree:
    """Improve each split for the subtrees below it, from the root down, and then the leaves."""

    def with_better_splits(routed: RoutedNode) -> Subtree:
        node = routed.node
        if isinstance(node, Leaf) or len(routed.rows) < 2 or not deadline.seconds_left:
            return node
        split = improve_split(node, routed.rows, objective, rng, from_scratch=True)
        yes, no = objective.route_children(replace(node, split=split), routed)
        return DecisionNode(split, with_better_splits(yes), with_better_splits(no))

    tree = with_better_splits(objective.route_root(tree))
    return refit_leaves(objective.route_root(tree), objective)


def improve_split(
    node: DecisionNode, rows: Index, objective: Objective, rng: np.random.Generator, *, from_scratch: bool
) -> Split:
    """Search for the split that best divides `rows` between the node's two subtrees.

    Args:
        node: Its own split is returned if no better one is found.
        rows: The training rows that reach it.
        objective: Scores each row on each side, and prices the terms.
        rng: For sampling rows and terms.
        from_scratch: Also try splits that owe nothing to the node's own.
    """
    regret = objective.regret(node, rows)
    reduced = ReducedProblem(objective.data, rows, regret, objective.price, objective.config, rng)
    return best_split(node.split, reduced, rng, from_scratch=from_scratch)


def refit_leaves(routed: RoutedNode, objective: Objective) -> Subtree:
    """Fit new leaves below the same splits. A split that leaves too few rows on one side gives way to its other."""
    node = routed.node
    if isinstance(node, Leaf):
        return objective.leaves.fit(routed.rows, routed.mean, objective.price, start=node)
    yes, no = objective.route_children(node, routed)
    if objective.has_too_few_rows(yes) or objective.has_too_few_rows(no):
        larger_side = node.yes if len(yes.rows) > len(no.rows) else node.no
        return refit_leaves(replace(routed, node=larger_side), objective)
    return DecisionNode(node.split, refit_leaves(yes, objective), refit_leaves(no, objective))
