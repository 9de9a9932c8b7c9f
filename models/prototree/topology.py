"""A binary tree's shape: a leaf's number, or (prototype, left, right). Right means "present"."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

Topology: TypeAlias = "int | tuple[int, Topology, Topology]"


def full_tree(depth: int, node: int = 0, height: int = 0) -> Topology:
    """Prototypes in heap order, leaves from left to right."""
    if height == depth:
        return int(node - (2**depth - 1))
    return node, full_tree(depth, 2 * node + 1, height + 1), full_tree(depth, 2 * node + 2, height + 1)


def from_json(nested: Any) -> Topology:
    return nested if isinstance(nested, int) else (nested[0], from_json(nested[1]), from_json(nested[2]))


def leaves_of(tree: Topology) -> list[int]:
    return [tree] if isinstance(tree, int) else leaves_of(tree[1]) + leaves_of(tree[2])


def forks_of(tree: Topology) -> Iterator[tuple[int, Topology, Topology]]:
    """Parents before their children."""
    if not isinstance(tree, int):
        yield tree
        yield from forks_of(tree[1])
        yield from forks_of(tree[2])


def sides(tree: Topology) -> Tensor:
    """[2, prototypes, leaves]: 1 where a leaf lies left of a prototype, and where it lies right of it."""
    n_leaves = len(leaves_of(tree))
    below = torch.zeros(2, n_leaves - 1, n_leaves)
    for prototype, left, right in forks_of(tree):
        below[0, prototype, leaves_of(left)] = below[1, prototype, leaves_of(right)] = 1
    return below


def without(tree: Topology, removed: set[int]) -> "Topology | None":
    """Where a whole side goes, the other takes its parent's place."""
    if isinstance(tree, int):
        return None if tree in removed else tree
    left, right = without(tree[1], removed), without(tree[2], removed)
    if left is None or right is None:
        return right if left is None else left
    return tree[0], left, right


def renumbered(tree: Topology) -> tuple[Topology, list[int], list[int]]:
    """The same shape numbered from 0 without gaps, and the old numbers of its prototypes and leaves."""
    prototypes, leaves = [fork[0] for fork in forks_of(tree)], leaves_of(tree)

    def rename(part: Topology) -> Topology:
        if isinstance(part, int):
            return leaves.index(part)
        return prototypes.index(part[0]), rename(part[1]), rename(part[2])

    return rename(tree), prototypes, leaves
