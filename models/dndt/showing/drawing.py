"""A DNDT's grid of leaves, drawn as a tree with a level for each column."""

import math
from collections.abc import Callable, Mapping, Sequence

from treetune.models.dndt.showing.bins import BinnedColumn, dividing
from treetune.models.explanation import Card, Vertex, counted

MOST_LEAVES_TO_DRAW_ALL = 24
_BUSIEST_LEAVES = 12

Leaf = tuple[int, ...]
"""A bin for each of a tree's inputs."""
_Branch = dict[int, int]
"""The bins that are chosen on the way to a vertex, by the place of their input."""


class TreeDrawing:
    """The graph of one tree: all its leaves if they are few, or else the busiest and a box for the others.

    Args:
        inputs: All inputs of the tree, in its own order.
        leaf_card: Gives the card of a leaf.
        leaf_rows: How many measured rows reach each leaf, the busiest first. Empty if none were measured.
        taken: The leaf of the row that is explained. It is always drawn, and its path is marked.
    """

    def __init__(
        self,
        inputs: Sequence[BinnedColumn],
        leaf_card: Callable[[Leaf], Card],
        leaf_rows: Mapping[Leaf, int],
        taken: Leaf | None = None,
    ) -> None:
        self._levels = dividing(inputs)
        self._leaf_card = leaf_card
        self._leaf_rows = leaf_rows
        self._taken = taken
        self._first_leaf = tuple(binned.usable[0] for binned in inputs)
        self._draws_all = _count_leaves(self._levels) <= MOST_LEAVES_TO_DRAW_ALL
        self._drawn_leaves = list(leaf_rows)[:_BUSIEST_LEAVES]
        if taken is not None:
            self._drawn_leaves.append(taken)
        if not self._drawn_leaves:
            self._drawn_leaves.append(self._first_leaf)

    def root(self) -> Vertex:
        """Draw the tree, and return its root."""
        return self._vertex({})

    def _vertex(self, branch: _Branch) -> Vertex:
        on_path = self._taken is not None and _is_below(self._taken, branch)
        if len(branch) == len(self._levels):
            # An input that divides nothing has one usable bin.
            leaf = tuple(branch.get(place, only_bin) for place, only_bin in enumerate(self._first_leaf))
            return Vertex(self._leaf_card(leaf), (), self._traffic([branch]), on_path)

        level, *lower_levels = self._levels[len(branch) :]
        edges = []
        drawn_bins = []
        hidden = []
        for index in level.usable:
            child = {**branch, level.place: index}
            if self._is_drawn(child):
                edges.append((level.label(index), self._vertex(child)))
                drawn_bins.append(level.bins[index].as_json())
            else:
                hidden.append(child)
        if hidden and self._traffic(hidden) != 0:
            n_leaves = len(hidden) * _count_leaves(lower_levels)
            box = Card("", (counted(n_leaves, "rarer leaf", "rarer leaves"),), figures={"hidden_leaves": n_leaves})
            edges.append(("otherwise", Vertex(box, (), self._traffic(hidden))))
        card = Card(level.column.name, figures={"bins": drawn_bins})
        return Vertex(card, tuple(edges), self._traffic([branch]), on_path)

    def _is_drawn(self, branch: _Branch) -> bool:
        return self._draws_all or any(_is_below(leaf, branch) for leaf in self._drawn_leaves)

    def _traffic(self, branches: Sequence[_Branch]) -> float | None:
        """Return the share of the measured rows that take any of `branches`, or None if none were measured."""
        if not self._leaf_rows:
            return None
        arrivals = 0
        for leaf, n_rows in self._leaf_rows.items():
            if any(_is_below(leaf, branch) for branch in branches):
                arrivals += n_rows
        return arrivals / sum(self._leaf_rows.values())


def _is_below(leaf: Leaf, branch: _Branch) -> bool:
    return all(leaf[place] == index for place, index in branch.items())


def _count_leaves(levels: Sequence[BinnedColumn]) -> int:
    return math.prod(len(level.usable) for level in levels)
