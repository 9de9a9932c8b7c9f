"""The tree while it is learned. Nodes never change, and two are equal only if they are the same object."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treetune.models.readable.learning.binning import Floats
from treetune.models.readable.learning.splits.kinds import Split


@dataclass(frozen=True, eq=False)
class Leaf:
    """A constant or a sparse linear formula, which gives standardised targets or the classes' scores."""

    bias: Floats
    """[outputs]"""
    weights: Floats | None = None
    """[terms, outputs], mostly zeros. The terms are those of its `LeafFitter`. A constant has None."""
    limits: tuple[Floats, Floats] | None = None
    """The least and greatest outputs. They keep a formula from running away on a row that is unlike the leaf's."""

    @property
    def size(self) -> float:
        """How many terms its formulas have."""
        return 0 if self.weights is None else int(np.count_nonzero(self.weights))


@dataclass(frozen=True, eq=False)
class DecisionNode:
    """A split, and the subtrees that take the rows for which it holds and does not hold."""

    split: Split
    yes: "Subtree"
    no: "Subtree"


Subtree = DecisionNode | Leaf


def nodes(tree: Subtree) -> Iterator[Subtree]:
    """Yield each node before its children, and yes before no."""
    yield tree
    if isinstance(tree, DecisionNode):
        yield from nodes(tree.yes)
        yield from nodes(tree.no)


def count_leaves(tree: Subtree) -> int:
    """Count the leaves of a tree."""
    return sum(isinstance(node, Leaf) for node in nodes(tree))


def replace_subtree(tree: Subtree, old: Subtree, new: Subtree) -> Subtree:
    """Return `tree` with `new` in the place of `old`. Subtrees that do not hold `old` stay the same objects."""
    if tree is old:
        return new
    if isinstance(tree, Leaf):
        return tree
    yes = replace_subtree(tree.yes, old, new)
    no = replace_subtree(tree.no, old, new)
    if yes is tree.yes and no is tree.no:
        return tree
    return DecisionNode(tree.split, yes, no)
