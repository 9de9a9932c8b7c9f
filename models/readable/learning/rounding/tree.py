"""Rounds a whole tree, and drops the splits that make no difference."""

import math

from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, count_leaves
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.rounding.leaves import LeafRounder
from treetune.models.readable.learning.rounding.questions import as_question
from treetune.models.readable.learning.rounding.splits import with_same_sides, with_short_numbers
from treetune.models.readable.learning.sample import TargetScale
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit
from treetune.models.readable.rules import Rule, Rules, SplitRule, inputs_of

_MAX_LEAVES_TO_SCORE = 32  # below a plain split, for rounding to move its rows
_LOSS_A_SPLIT = 3e-4  # the share of the tree's loss that rounding one split may add
_ERROR_A_TERM = 0.05  # in log-odds, or as a share of the tree's typical error


def round_to_rules(tree: Subtree, objective: Objective, scale: TargetScale) -> Rules:
    """Return the tree as rules with short numbers, whose training loss is about the same."""
    losses = objective.losses(tree, objective.data.training)
    split_tolerance = _LOSS_A_SPLIT * float(losses.sum()) + objective.price / 2
    term_tolerance = _ERROR_A_TERM
    if not objective.leaves.classifies:
        typical_error = math.sqrt(2 * losses.mean() / objective.leaves.n_outputs)
        term_tolerance *= max(typical_error, 1e-4)
    leaf_rounder = LeafRounder(objective, scale, term_tolerance)

    root = _as_rule(objective.route_root(tree), objective, split_tolerance, leaf_rounder)
    return rules_with_fills(root, objective.data.fills)


def rules_with_fills(root: Rule, fills: dict[int, float]) -> Rules:
    """Return the rules, with what a missing number counts as in each column that they use."""
    used_columns = {used if isinstance(used, int) else used.column for used in inputs_of(root)}
    return Rules(root, tuple((column, fill) for column, fill in fills.items() if column in used_columns))


def _as_rule(routed: RoutedNode, objective: Objective, split_tolerance: float, leaf_rounder: LeafRounder) -> Rule:
    """Round from the top down, so that each node sees the rows that the rounded splits above send to it."""
    node = routed.node
    if isinstance(node, Leaf):
        return leaf_rounder.rule(node, routed)
    split = node.split
    if isinstance(split, ConjunctiveSplit):
        if split.inverted:  # rules have no "not all of"
            node = DecisionNode(ConjunctiveSplit(split.conditions), yes=node.no, no=node.yes)
    elif split.weights == (1.0,) and count_leaves(node) > _MAX_LEAVES_TO_SCORE:
        node = with_same_sides(node, split, routed.rows, objective.data)
    else:
        node = with_short_numbers(node, split, routed.rows, objective, split_tolerance)

    yes, no = objective.route_children(node, routed)
    if not len(yes.rows) or not len(no.rows):
        return _as_rule(yes if len(yes.rows) else no, objective, split_tolerance, leaf_rounder)
    yes_rule = _as_rule(yes, objective, split_tolerance, leaf_rounder)
    no_rule = _as_rule(no, objective, split_tolerance, leaf_rounder)
    if yes_rule == no_rule:
        return yes_rule
    return SplitRule(as_question(node.split, routed.rows, objective.data), yes_rule, no_rule)
