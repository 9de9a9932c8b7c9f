"""Weakest-first pruning: one leaf goes at a time, and its sibling takes the place of their parent."""

from typing import NamedTuple

from treetune.models.readable.learning.alternation import refit_leaves
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, count_leaves, replace_subtree
from treetune.models.readable.learning.objective import Objective, RoutedNode


class _Removal(NamedTuple):
    """A leaf's parent, what would take its place without that leaf, and the cost that this would add."""

    parent: DecisionNode
    replacement: Subtree
    added_cost: float


def prune(tree: Subtree, n_leaves: int, objective: Objective) -> Subtree:
    """Remove the leaves that are worth least, down to `n_leaves`, and then any that do not pay their price."""
    # A removal is worked out again only once the node's subtree, or the number of rows that reach it, has changed.
    known: dict[tuple[DecisionNode, int], _Removal] = {}
    while isinstance(tree, DecisionNode):
        removals = []
        for routed in objective.route_all(tree):
            node = routed.node
            if isinstance(node, DecisionNode) and (isinstance(node.yes, Leaf) or isinstance(node.no, Leaf)):
                key = (node, len(routed.rows))
                if key not in known:
                    known[key] = _removal(node, routed, objective)
                removals.append(known[key])
        cheapest = min(removals, key=lambda removal: removal.added_cost)
        if cheapest.added_cost > 0 and count_leaves(tree) <= n_leaves:
            break
        tree = replace_subtree(tree, cheapest.parent, cheapest.replacement)
    return refit_leaves(objective.route_root(tree), objective)


def _removal(parent: DecisionNode, routed: RoutedNode, objective: Objective) -> _Removal:
    sibling = parent.no if isinstance(parent.yes, Leaf) else parent.yes
    if isinstance(sibling, Leaf):
        sibling = objective.leaves.fit(routed.rows, routed.mean, objective.price, start=sibling)
    return _Removal(parent, sibling, objective.cost(sibling, routed.rows) - objective.cost(parent, routed.rows))
