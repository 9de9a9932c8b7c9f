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
from treetune.models.training.neural_tree import NeuralTree, row_losses
from treetune.models.training.rows import Batch


class BinnedTrees(NeuralTree):
    """Trees that each bin some columns and hold a score for every combination of bins.

    Args:
        columns: [trees, inputs], the columns that each tree reads.
        final_temperature: If given, the temperature falls to it geometrically as training progresses.
    """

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
        leaves = math.prod(n + 1 for n in binning.n_cuts)
        if len(columns) * leaves * n_outputs > MAX_PARAMETERS:
            raise ValueError(f"{len(columns) * leaves:,} leaves do not fit in memory. Use fewer cuts or columns.")
        self.task, self.binning = task, binning
        self._temperatures = float(binning.temperature), final_temperature
        self.register_buffer("columns", columns)
        self.weight = nn.Parameter(0.01 * torch.randn(len(columns), leaves, n_outputs))

    @property
    def n_leaves(self) -> int:
        return self.weight.shape[0] * self.weight.shape[1]

    def structure(self) -> dict[str, Any]:
        return {"columns": self.columns.tolist()}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"hard": partial(self, hard=True)}

    def set_progress(self, progress: float) -> None:
        first, final = self._temperatures
        if final is not None:
            self.binning.temperature.fill_(first * (final / first) ** progress)

    def rate_factor(self, parameter_name: str) -> float:
        return 0.2 if parameter_name.endswith("cuts") else 1.0  # cuts live in [0, 1]; scores range wider

    def bins(self, x: Tensor, hard: bool = False) -> list[Tensor]:
        inputs = x.T.contiguous().index_select(0, self.columns.flatten()).unflatten(0, self.columns.shape)
        return self.binning.bins(inputs, hard)

    def tree_scores(self, x: Tensor, hard: bool = False) -> Tensor:
        """z · W for each tree, [trees, B, outputs].

        z is never formed: its two halves are contracted with W in turn, which takes √leaves memory a row.
        """
        bins = self.bins(x, hard)
        half = (len(bins) + 1) // 2
        first = kronecker(bins[:half])
        scores = self.weight.view(len(first), first.shape[1], -1).mT @ first
        if bins[half:]:
            second = kronecker(bins[half:])
            scores = (scores.unflatten(1, (second.shape[1], -1)) * second[:, :, None]).sum(1)
        return scores.mT


class DNDT(BinnedTrees):
    """One tree. `n_cuts` has an entry for each input column; a column with none is not read."""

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
        return self.tree_scores(x, hard)[0]


class VotingForest(BinnedTrees):
    """The paper's forest: each tree learns alone, and the majority wins. Regression trees are averaged."""

    def forward(self, x: Tensor, hard: bool = False) -> Tensor:
        scores = self.tree_scores(x, hard)
        if self.task == "regression":
            return scores.mean(0)
        votes = F.one_hot(scores.argmax(-1), scores.shape[-1]).sum(0)
        # The mean probability is worth less than one vote: it breaks ties, and keeps every class possible.
        return (votes + scores.softmax(-1).mean(0)).clamp(min=1e-30).log()

    def loss(self, batch: Batch) -> Tensor:
        return row_losses(self.tree_scores(batch[0]), batch[1], self.task).mean()


class JointForest(BinnedTrees):
    """Many small trees whose scores are summed and trained together."""

    def forward(self, x: Tensor, hard: bool = False) -> Tensor:
        n_trees, n_leaves, n_outputs = self.weight.shape
        if n_outputs**2 < n_leaves:
            total = self.tree_scores(x, hard).sum(0)
        else:  # each tree's scores for many classes would be larger than its leaves' memberships
            total = (self.weight.flatten(0, 1).T @ kronecker(self.bins(x, hard)).flatten(0, 1)).T
        # Dividing by √trees keeps a good learning rate about the same for any size of forest.
        return total / math.sqrt(n_trees)
