"""One DNDT, and the two forests for tables too wide for one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.base.family import MAX_PARAMETERS
from treetune.models.dndt.binning import SoftBinning, kronecker
from treetune.models.dndt.monotone import LeafOrder
from treetune.models.training.neural_tree import NeuralTree, row_losses
from treetune.models.training.rows import Batch

_CUT_RATE_FACTOR = 0.2


class BinnedTrees(NeuralTree):
    """Trees that each bin some columns and hold a score for every combination of bins.

    Args:
        columns: The columns that each tree reads, [trees, inputs].
        binning: The cut points of those inputs, for as many trees.
        n_outputs: The number of classes, or of regression targets.
        task: "classification" or "regression".
        final_temperature: If given, the temperature falls to it geometrically as training progresses.
    """

    is_capturable = True
    columns: Tensor

    def __init__(
        self,
        columns: Tensor,
        binning: SoftBinning,
        n_outputs: int,
        task: Task = "classification",
        final_temperature: float | None = None,
    ) -> None:
        super().__init__()
        n_trees = len(columns)
        leaves_per_tree = math.prod(n + 1 for n in binning.n_cuts)
        if n_trees * leaves_per_tree * n_outputs > MAX_PARAMETERS:
            raise ValueError(f"{n_trees * leaves_per_tree:,} leaves do not fit in memory. Use fewer cuts or columns.")
        self.task = task
        self.binning = binning
        self._first_temperature = float(binning.temperature)
        self._final_temperature = final_temperature
        self.register_buffer("columns", columns)
        self.weight = nn.Parameter(0.01 * torch.randn(n_trees, leaves_per_tree, n_outputs))
        self.leaf_order: LeafOrder | None = None

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return self.weight.shape[0]

    @property
    def n_leaves(self) -> int:
        """The number of leaves in all trees together."""
        return self.n_trees * self.weight.shape[1]

    def structure(self) -> dict[str, Any]:
        """Return, as JSON, the columns that each tree reads."""
        return {"columns": self.columns.tolist()}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return the other way to answer: "hard", in which a row reaches one leaf of each tree."""
        return {"hard": partial(self, hard=True)}

    def set_progress(self, progress: float) -> None:
        """Lower the temperature geometrically towards `final_temperature`, if there is one.

        Args:
            progress: The share of training that is done, from 0 to 1.
        """
        if self._final_temperature is not None:
            ratio = self._final_temperature / self._first_temperature
            self.binning.temperature.fill_(self._first_temperature * ratio**progress)

    @torch.no_grad()
    def project(self) -> None:
        """Put the leaves' scores back into `leaf_order`, if the trees have one."""
        if self.leaf_order is not None:
            self.weight.copy_(self.leaf_order(self.weight))

    def rate_factor(self, parameter_name: str) -> float:
        """Return a parameter's multiple of the learning rate. Cuts get less: they lie in [0, 1], and scores do not.

        Args:
            parameter_name: As `named_parameters` gives it.
        """
        return _CUT_RATE_FACTOR if parameter_name.endswith("cuts") else 1.0

    def bins(self, x: Tensor, hard: bool = False) -> list[Tensor]:
        """Sort the columns that each tree reads into their bins, f_d(x_d).

        Args:
            x: The rows, [B, columns].
            hard: Put each value wholly into the interval that holds it.

        Returns:
            For each input of a tree, its membership of each bin, [trees, its cuts + 1, B].
        """
        inputs = x.T.contiguous().index_select(0, self.columns.flatten())
        return self.binning.bins(inputs.unflatten(0, self.columns.shape), hard)

    def tree_scores(self, x: Tensor, hard: bool = False) -> Tensor:
        """Compute each tree's scores, z · W.

        z is never formed: its two halves are contracted with W in turn, which takes √leaves memory a row.

        Args:
            x: The rows, [B, columns].
            hard: Send each row to one leaf of each tree.

        Returns:
            The scores, [trees, B, outputs].
        """
        bins = self.bins(x, hard)
        half = (len(bins) + 1) // 2
        first = kronecker(bins[:half])  # [trees, first half's leaves, B]
        scores = self.weight.view(len(first), first.shape[1], -1).mT @ first
        if bins[half:]:
            second = kronecker(bins[half:])
            scores = scores.unflatten(1, (second.shape[1], -1))  # [trees, second half's leaves, outputs, B]
            scores = (scores * second[:, :, None]).sum(1)
        return scores.mT


class DNDT(BinnedTrees):
    """A Deep Neural Decision Tree (Yang et al., 2018): every combination of the columns' bins is a leaf.

    The output is z · W, where z = f_1(x_1) ⊗ ... ⊗ f_D(x_D) is a row's membership of each leaf, as in `SoftBinning`,
    and W holds the leaves' scores. There are Π (n_d + 1) leaves, so only a few columns can have cuts.

    Args:
        n_cuts: The number of cut points n_d of each input column. A column with none is not read.
            They start evenly spaced in (0, 1), so scale the columns to that.
        n_outputs: The number of classes, or of regression targets.
        task: "classification" or "regression". It decides the loss.
        temperature: τ, in the columns' units. The lower it is, the harder are the bins.
        final_temperature: If given, `set_progress` lowers the temperature to it geometrically.
        gumbel: Draw one-hot bins in training, with the soft bins' gradient; and use the hard bins in eval mode.

    Attributes:
        binning: The `SoftBinning` of the columns that are read.
        weight: The leaves' scores W, [1, leaves, outputs].

    Raises:
        ValueError: If no column has a cut, the temperature is not positive, or the leaves do not fit in memory.
    """

    def __init__(
        self,
        n_cuts: Sequence[int],
        n_outputs: int,
        *,
        task: Task = "classification",
        temperature: float = 0.1,
        final_temperature: float | None = None,
        gumbel: bool = False,
    ) -> None:
        used = [column for column, n in enumerate(n_cuts) if n]
        binning = SoftBinning([n_cuts[column] for column in used], temperature, gumbel=gumbel)
        super().__init__(torch.tensor([used]), binning, n_outputs, task, final_temperature)

    def forward(self, x: Tensor, hard: bool = False) -> Tensor:
        """Mix the leaves' scores by each row's membership of them, z · W.

        Args:
            x: The rows, [B, columns].
            hard: Send each row to one leaf, as an ordinary decision tree does.

        Returns:
            Scores whose softmax is the class probabilities, or the predicted values, [B, outputs].
        """
        return self.tree_scores(x, hard)[0]


class VotingForest(BinnedTrees):
    """The paper's forest: each tree learns alone, and the majority wins. Regression trees are averaged."""

    def forward(self, x: Tensor, hard: bool = False) -> Tensor:
        """Count the trees' votes, as logarithms, or average their values. [B, columns] -> [B, outputs]"""
        scores = self.tree_scores(x, hard)
        if self.task == "regression":
            return scores.mean(0)
        votes = F.one_hot(scores.argmax(-1), scores.shape[-1]).sum(0)
        # The mean probability is worth less than one vote: it breaks ties, and keeps every class possible.
        mean_probability = scores.softmax(-1).mean(0)
        return (votes + mean_probability).clamp(min=1e-30).log()

    def loss(self, batch: Batch) -> Tensor:
        """Average the losses that the trees have alone."""
        return row_losses(self.tree_scores(batch[0]), batch[1], self.task).mean()


class JointForest(BinnedTrees):
    """Many small trees whose scores are summed and trained together."""

    def forward(self, x: Tensor, hard: bool = False) -> Tensor:
        """Sum the trees' scores. [B, columns] -> [B, outputs]"""
        n_trees, leaves_per_tree, n_outputs = self.weight.shape
        if n_outputs**2 < leaves_per_tree:
            total = self.tree_scores(x, hard).sum(0)
        else:  # each tree's scores for many classes would be larger than its leaves' memberships
            memberships = kronecker(self.bins(x, hard)).flatten(0, 1)  # [all leaves, B]
            total = (self.weight.flatten(0, 1).T @ memberships).T
        # Dividing by √trees keeps a good learning rate about the same for any size of forest.
        return total / math.sqrt(n_trees)


def centred(scores: Tensor, task: Task) -> Tensor:
    """Remove from scores, [..., outputs], what all classes share, since it changes no probability."""
    if task == "classification":
        return scores - scores.mean(-1, keepdim=True)
    return scores
