"""What growth, alternation and pruning all lower: the training loss, plus a price for each term."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.binning import N_BINS, BinnedData, Floats, Index
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, nodes
from treetune.models.readable.learning.leaves.fitter import FORMULA_TERM_PRICE, LeafFitter
from treetune.models.readable.learning.splits.kinds import size_with_categories

_ROWS_AT_PLAIN_PRICE = 8_000
_MIN_NOISE_VARIANCE = 1e-6


@dataclass(frozen=True)
class RoutedNode:
    """A node, with the training rows that reach it."""

    node: Subtree
    rows: Index
    """In rising order."""
    mean: Floats
    """[outputs]: the mean target of those rows, shrunk towards the parent's."""


class Objective:
    """Sends rows down a tree and scores it.

    Args:
        data: The rows' inputs, as far as splits may ask about them.
        leaves: Holds the rows' targets, and fits and scores one leaf.
        config: Sets the price of a term, and the limits on a split.
    """

    def __init__(self, data: BinnedData, leaves: LeafFitter, config: ReadableConfig) -> None:
        self.data = data
        self.leaves = leaves
        self.config = config
        self._noise_variance = 1.0
        # On a large table a term can be real and still change too little to be worth reading.
        self._penalty = config.penalty * max(1.0, data.count_real(data.training) / _ROWS_AT_PLAIN_PRICE) ** 0.5

    @property
    def price(self) -> float:
        """The loss that each term must save."""
        return float(self._penalty * self._noise_variance)

    def estimate_noise(self, training_loss: float) -> None:
        """Scale a regression's price by the variance that a tree with this total loss leaves unexplained.

        Losses are taken at unit variance, so this is what makes the penalty a log-likelihood.
        """
        if not self.leaves.classifies:
            n_values = len(self.data.training) * self.leaves.n_outputs
            self._noise_variance = max(2 * training_loss / n_values, _MIN_NOISE_VARIANCE)

    def losses(self, tree: Subtree, rows: Index) -> Floats:
        """Return the loss of each of `rows` at the leaf that it reaches."""
        if isinstance(tree, Leaf):
            return self.leaves.losses(tree, rows)
        losses = np.empty(len(rows))
        if len(rows):
            holds = tree.split.holds(self.data, rows)
            yes = np.flatnonzero(holds)
            no = np.flatnonzero(~holds)
            losses[yes] = self.losses(tree.yes, rows[yes])
            losses[no] = self.losses(tree.no, rows[no])
        return losses

    def size(self, node: Subtree) -> float:
        """Return how many terms a node pays for, without its subtrees. A split pays one for the leaf that it adds."""
        if isinstance(node, Leaf):
            return FORMULA_TERM_PRICE * node.size
        return size_with_categories(node.split, self.data) + 1

    def cost(self, tree: Subtree, rows: Index) -> float:
        """Return the total loss of `rows`, plus the price of the tree's terms."""
        n_terms = sum(map(self.size, nodes(tree)))
        return float(self.losses(tree, rows).sum() + self.price * n_terms)

    def regret(self, node: DecisionNode, rows: Index) -> Floats:
        """Return how much more each of `rows` loses on the yes side than on the no side."""
        return self.losses(node.yes, rows) - self.losses(node.no, rows)

    def target_histograms(self, rows: Index) -> Floats:
        """Return each bin's count of `rows`, and then its sums of their targets, as [features, bins, 1 + outputs].

        Of more than two classes, those that no row has may be left out.
        """
        labels = self.leaves.renumbered_labels(rows)
        if labels is None:
            return self.data.histograms(rows, np.column_stack([np.ones(len(rows)), self.leaves.y.take(rows, axis=0)]))
        width = labels.max() + 2
        cells = self.data.flat_bins(rows) * width + 1 + labels[:, None]
        sums = np.bincount(cells.ravel(), minlength=len(self.data.features) * N_BINS * width)
        sums = sums.reshape(-1, N_BINS, width)
        sums[..., 0] = sums.sum(2)
        return sums.astype(np.float64)

    def route_root(self, tree: Subtree) -> RoutedNode:
        """Give the root all training rows."""
        rows = self.data.training
        return RoutedNode(tree, rows, self.leaves.shrunk_mean(rows, self.leaves.prior))

    def route_children(self, node: DecisionNode, parent: RoutedNode) -> tuple[RoutedNode, RoutedNode]:
        """Divide the rows of `parent` between the yes and no sides of `node`, which stands in its place."""
        holds = node.split.holds(self.data, parent.rows)
        yes_rows = parent.rows.compress(holds)
        no_rows = parent.rows.compress(~holds)
        return (
            RoutedNode(node.yes, yes_rows, self.leaves.shrunk_mean(yes_rows, parent.mean)),
            RoutedNode(node.no, no_rows, self.leaves.shrunk_mean(no_rows, parent.mean)),
        )

    def route_all(self, tree: Subtree) -> Iterator[RoutedNode]:
        """Yield every node with its rows, in the order of `nodes`."""
        return self._route_from(self.route_root(tree))

    def has_too_few_rows(self, routed: RoutedNode) -> bool:
        """Say whether fewer real rows reach a node than a leaf needs."""
        return self.data.count_real(routed.rows) < self.config.min_leaf_rows

    def _route_from(self, top: RoutedNode) -> Iterator[RoutedNode]:
        yield top
        if isinstance(top.node, DecisionNode):
            for child in self.route_children(top.node, top):
                yield from self._route_from(child)
