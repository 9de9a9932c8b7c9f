"""The hard tree while it is learned: grown leaf by leaf, improved split by split, and pruned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.leaves import Leaf, Leaves
from treetune.models.readable.learning.splits import AllOf, Split, SplitSearch, most_explaining_test
from treetune.models.readable.learning.table import Floats, Index, Table
from treetune.models.training.deadline import Deadline

_ROWS_AT_PLAIN_PRICE = 8_000
_STARTS_FOR_MANY_OUTPUTS = 4
_LEAST_NOISE = 1e-6
_ROWS_FOR_A_FIRST_TEST = 8_000


@dataclass(frozen=True, eq=False)
class Branch:
    split: Split
    yes: "Node"
    no: "Node"


Node = Branch | Leaf


@dataclass(frozen=True)
class Place:
    """A node, with the training rows that reach it and their shrunken mean."""

    node: Node
    rows: Index
    mean: Floats


def nodes(tree: Node) -> Iterator[Node]:
    """Each before its children, and yes before no."""
    yield tree
    if isinstance(tree, Branch):
        yield from nodes(tree.yes)
        yield from nodes(tree.no)


def count_leaves(tree: Node) -> int:
    return sum(isinstance(node, Leaf) for node in nodes(tree))


def replaced(tree: Node, old: Node, new: Node) -> Node:
    """Subtrees that do not hold `old` stay the same objects."""
    if tree is old or isinstance(tree, Leaf):
        return new if tree is old else tree
    yes, no = replaced(tree.yes, old, new), replaced(tree.no, old, new)
    return tree if yes is tree.yes and no is tree.no else Branch(tree.split, yes, no)


class Drafting:
    """Each step takes a tree and gives a new one, and lowers the training loss plus a price for each term."""

    def __init__(self, table: Table, leaves: Leaves, config: ReadableConfig, rng: np.random.Generator) -> None:
        self.table, self.leaves, self._config, self._rng = table, leaves, config, rng
        self._noise = 1.0
        # On a large table a term can be real and still change too little to be worth reading.
        self._penalty = config.penalty * max(1.0, table.support(table.training) / _ROWS_AT_PLAIN_PRICE) ** 0.5

    @property
    def price(self) -> float:
        return float(self._penalty * self._noise)

    def root(self) -> Leaf:
        place = self.at_root(self.leaves.constant(self.leaves.prior))
        return self.leaves.fit(place.rows, place.mean, self.price)

    def losses(self, tree: Node, rows: Index) -> Floats:
        if isinstance(tree, Leaf):
            return self.leaves.losses(tree, rows)
        losses = np.empty(len(rows))
        if len(rows):
            holds = tree.split.holds(self.table, rows)
            for child, where in ((tree.yes, np.flatnonzero(holds)), (tree.no, np.flatnonzero(~holds))):
                losses[where] = self.losses(child, rows[where])
        return losses

    def at_root(self, tree: Node) -> Place:
        return Place(tree, self.table.training, self.leaves.mean(self.table.training, self.leaves.prior))

    def children(self, branch: Branch, place: Place) -> tuple[Place, Place]:
        holds = branch.split.holds(self.table, place.rows)
        yes, no = place.rows.compress(holds), place.rows.compress(~holds)
        mean = self.leaves.mean
        return Place(branch.yes, yes, mean(yes, place.mean)), Place(branch.no, no, mean(no, place.mean))

    def places(self, top: Place) -> Iterator[Place]:
        """In the order of `nodes`."""
        yield top
        if isinstance(top.node, Branch):
            for child in self.children(top.node, top):
                yield from self.places(child)

    def search(self, rows: Index, regret: Floats) -> SplitSearch:
        return SplitSearch(self.table, rows, regret, self.price, self._config.split_features, self._rng)

    def regret(self, branch: Branch, rows: Index) -> Floats:
        return self.losses(branch.yes, rows) - self.losses(branch.no, rows)

    def refit(self, place: Place) -> Node:
        """New leaves for the same splits. A split that leaves too few rows on one side goes."""
        if isinstance(node := place.node, Leaf):
            return self.leaves.fit(place.rows, place.mean, self.price, node)
        yes, no = self.children(node, place)
        if self._is_thin(yes) or self._is_thin(no):
            return self.refit(replace(place, node=node.yes if len(yes.rows) > len(no.rows) else node.no))
        return Branch(node.split, self.refit(yes), self.refit(no))

    def alternate(self, tree: Node, deadline: Deadline) -> Node:
        """Improve each split for the subtrees below it, from the root down, and then the leaves."""

        def improved(place: Place) -> Node:
            if isinstance(node := place.node, Leaf) or len(place.rows) < 2 or not deadline.seconds_left:
                return node
            node = replace(node, split=self.search(place.rows, self.regret(node, place.rows)).improve(node.split, True))
            return Branch(node.split, *map(improved, self.children(node, place)))

        return self.refit(self.at_root(improved(self.at_root(tree))))

    def grow(self, tree: Node, n_leaves: int, deadline: Deadline) -> Node:
        """Split the leaf that gains most, again and again. Short of time, splits get less thought."""
        open_leaves = [place for place in self.places(self.at_root(tree)) if isinstance(place.node, Leaf)]
        n_wanted, allowed = n_leaves - len(open_leaves), deadline.seconds_left
        n_offers, n_made = len(open_leaves) + 2 * n_wanted, 0
        loss = self._measure_noise(float(self.losses(tree, self.table.training).sum()))
        offers: list[tuple[float, Branch, Place]] = []
        for _ in range(n_wanted):
            for place in open_leaves:
                # The first splits have the most rows, so they may take more than an even share.
                in_time = deadline.seconds_left >= allowed * (1 - ((n_made := n_made + 1) / n_offers) ** 0.5)
                if offer := self._offer(place, thorough=in_time):
                    offers.append((*offer, place))
            if not offers:
                break
            gain, branch, place = offers.pop(max(range(len(offers)), key=lambda number: offers[number][0]))
            tree, open_leaves = replaced(tree, place.node, branch), list(self.children(branch, place))
            loss = self._measure_noise(loss - gain)
            if not deadline.seconds_left:
                break
        return tree

    def prune(self, tree: Node, n_leaves: int) -> Node:
        """Drop the leaves that are worth least, down to `n_leaves`, and then any that do not pay their price."""
        known: dict[tuple[Branch, int], tuple[float, Node]] = {}
        while isinstance(tree, Branch):
            options = []
            for place in self.places(self.at_root(tree)):
                node = place.node
                if isinstance(node, Branch) and (isinstance(node.yes, Leaf) or isinstance(node.no, Leaf)):
                    if (key := (node, len(place.rows))) not in known:
                        known[key] = self._without_a_leaf(node, place)
                    options.append((*known[key], node))
            cost, rest, branch = min(options, key=lambda option: option[0])
            if cost > 0 and count_leaves(tree) <= n_leaves:
                break
            tree = replaced(tree, branch, rest)
        return self.refit(self.at_root(tree))

    def _is_thin(self, place: Place) -> bool:
        return self.table.support(place.rows) < self._config.min_leaf_rows

    def _measure_noise(self, loss: float) -> float:
        if not self.leaves.classifies:
            self._noise = max(2 * loss / (len(self.table.training) * self.leaves.n_outputs), _LEAST_NOISE)
        return loss

    def _cost(self, tree: Node, rows: Index) -> float:
        n_terms = sum(node.split.size + 1 if isinstance(node, Branch) else node.size for node in nodes(tree))
        return float(self.losses(tree, rows).sum() + self.price * n_terms)

    def _without_a_leaf(self, branch: Branch, place: Place) -> tuple[float, Node]:
        rest = branch.no if isinstance(branch.yes, Leaf) else branch.yes
        if isinstance(rest, Leaf):
            rest = self.leaves.fit(place.rows, place.mean, self.price, rest)
        return self._cost(rest, place.rows) - self._cost(branch, place.rows), rest

    def _offer(self, place: Place, thorough: bool) -> tuple[float, Branch] | None:
        """The best split found for a leaf, with its gain, if it pays."""
        leaf, rows = place.node, place.rows
        if isinstance(leaf, Branch) or self.table.support(rows) < 2 * self._config.min_leaf_rows:
            return None
        starts = [leaf]
        if thorough and leaf.weights is not None:  # it may gain where its errors change, or where its answers do
            starts.append(self.leaves.constant(place.mean))
        elif thorough and self.leaves.n_outputs > 2:  # each start draws another direction among the outputs
            starts *= _STARTS_FOR_MANY_OUTPUTS
        found = [self._fitted(self._first_split(start, rows), leaf, leaf, place) for start in starts]
        best = min(found, key=lambda option: option[0])
        for afresh in (True, False, False) if thorough else ():
            branch = best[1]
            split = self.search(rows, self.regret(branch, rows)).improve(branch.split, afresh)
            if split is branch.split:
                break
            best = min(best, self._fitted(split, branch.yes, branch.no, place), key=lambda option: option[0])
        gain = self._cost(leaf, rows) - best[0]
        return (gain, best[1]) if gain > 0 else None

    def _fitted(self, split: Split, yes: Node, no: Node, place: Place) -> tuple[float, Branch]:
        sides = self.children(Branch(split, yes, no), place)
        branch = Branch(split, *map(self.refit, sides))
        return np.inf if any(map(self._is_thin, sides)) else self._cost(branch, place.rows), branch

    def _first_split(self, leaf: Leaf, rows: Index) -> Split:
        rows = rows[:: -(-len(rows) // _ROWS_FOR_A_FIRST_TEST)]
        errors = self.leaves.residuals(leaf, rows)
        errors -= errors.mean(0)
        direction = self._rng.normal(size=errors.shape[1]) * errors.std(0) ** 2
        slots = self.table.slots(rows)
        counts = self.table.histogram(slots)
        test = most_explaining_test(self.table, slots, counts, errors @ direction)
        for _ in range(2 if errors.shape[1] > 2 else 0):  # with many outputs: the direction in which the sides differ
            test = most_explaining_test(self.table, slots, counts, errors @ (self.table.holds(test, rows) @ errors))
        return AllOf((test,))
