"""A binary tree's shape: a leaf's number, or (prototype, left, right). Left means "absent", and right "present"."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

Topology: TypeAlias = "int | tuple[int, Topology, Topology]"


def full_tree(depth: int) -> Topology:
    """Make the tree of 2^depth leaves, with prototypes numbered in heap order and leaves from left to right."""
    n_prototypes: int = 2**depth - 1

    def subtree(node: int) -> Topology:
        if node >= n_prototypes:
            return node - n_prototypes
        return node, subtree(2 * node + 1), subtree(2 * node + 2)

    return subtree(0)


def from_json(nested: Any) -> Topology:
    """Turn the lists that JSON makes of a topology back into tuples."""
    if isinstance(nested, int):
        return nested
    prototype, left, right = nested
    return prototype, from_json(left), from_json(right)


def leaves_of(tree: Topology) -> list[int]:
    """List the leaves from left to right."""
    if isinstance(tree, int):
        return [tree]
    _, left, right = tree
    return leaves_of(left) + leaves_of(right)


def forks_of(tree: Topology) -> Iterator[tuple[int, Topology, Topology]]:
    """Yield each fork, parents before their children."""
    if isinstance(tree, int):
        return
    _, left, right = tree
    yield tree
    yield from forks_of(left)
    yield from forks_of(right)


def sides(tree: Topology) -> Tensor:
    """Mark with 1 the leaves left of each prototype, and those right of it. [2, prototypes, leaves]"""
    n_leaves = len(leaves_of(tree))
    below = torch.zeros(2, n_leaves - 1, n_leaves)
    for prototype, left, right in forks_of(tree):
        below[0, prototype, leaves_of(left)] = 1
        below[1, prototype, leaves_of(right)] = 1
    return below


def greedy_leaves(goes_right: Tensor, below: Tensor) -> Tensor:
    """Find the leaf that no wrong turn leads to, given the turns, [B, forks], and `sides`. -> [B]"""
    wrong_turns = torch.stack([goes_right, ~goes_right]).float()
    return (wrong_turns @ below).sum(0).argmin(1)


def without(tree: Topology, removed: set[int]) -> "Topology | None":
    """Remove leaves, and return None if none is left. Where a whole side goes, the other takes its parent's place."""
    if isinstance(tree, int):
        return None if tree in removed else tree
    prototype, left, right = tree
    kept_left = without(left, removed)
    kept_right = without(right, removed)
    if kept_left is None:
        return kept_right
    if kept_right is None:
        return kept_left
    return prototype, kept_left, kept_right


def renumbered(tree: Topology) -> tuple[Topology, list[int], list[int]]:
    """Return the same shape numbered from 0 without gaps, and the old numbers of its prototypes and of its leaves."""
    prototypes = [prototype for prototype, _, _ in forks_of(tree)]
    leaves = leaves_of(tree)

    def renumber(subtree: Topology) -> Topology:
        if isinstance(subtree, int):
            return leaves.index(subtree)
        prototype, left, right = subtree
        return prototypes.index(prototype), renumber(left), renumber(right)

    return renumber(tree), prototypes, leaves
