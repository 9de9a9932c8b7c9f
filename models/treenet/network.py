"""A shared trunk under several heads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import Batch
from treetune.models.treenet import losses
from treetune.models.treenet.family import LossName
from treetune.models.treenet.layers import Branches, HeadwiseLinear


@dataclass(frozen=True)
class Objective:
    loss: LossName = "independent"
    k: int = 1
    beta: float = 0.75
    warm_up: float = 0.0
    """The share of training in which MCL and CMCL use the independent loss, so that no head starts out dead."""


class TreeNet(NeuralTree):
    """`trunk` maps a batch to features, and `heads` maps those to [n_heads, B, outputs]."""

    def __init__(
        self,
        trunk: nn.Module,
        heads: nn.Module,
        n_heads: int,
        task: Task = "classification",
        objective: Objective | None = None,
    ) -> None:
        super().__init__()
        self.trunk, self.heads, self.n_heads = trunk, heads, n_heads
        self.task, self.objective = task, objective or Objective()
        self.wins: list[list[int]] = []
        """[heads, classes], once trained: the validation rows on which each head was the best."""
        self.input_shape: tuple[int, ...] = ()
        self.tuning_rate = 1.0
        """The learning rate of the heads' own stages, as a multiple; pretrained ones need less."""
        self._progress = 1.0

    @classmethod
    def dense(
        cls,
        d_in: int,
        n_outputs: int,
        *,
        n_heads: int = 4,
        depth: int = 3,
        share_depth: int = 1,
        width: int = 128,
        dropout: float = 0.0,
        activation: Callable[[], nn.Module] = nn.SiLU,
        stem: Callable[[], nn.Module] = nn.Identity,
        task: Task = "classification",
        objective: Objective | None = None,
    ) -> Self:
        """`depth` hidden layers, the first `share_depth` of them shared. `stem` makes what comes before them."""
        if not 0 <= share_depth <= depth:
            raise ValueError(f"share_depth must be from 0 to depth ({depth}), not {share_depth}.")
        trunk, heads = nn.Sequential(), nn.Sequential()
        if share_depth:
            trunk.append(stem())
        else:
            heads.append(Branches(stem() for _ in range(n_heads)))
        for layer in range(depth):
            d = width if layer else d_in
            shared = layer < share_depth
            linear = nn.Linear(d, width) if shared else HeadwiseLinear(n_heads, d, width)
            (trunk if shared else heads).extend(nn.Sequential(linear, activation(), nn.Dropout(dropout)))
        heads.append(HeadwiseLinear(n_heads, width if depth else d_in, n_outputs))
        return cls(trunk, heads, n_heads, task, objective)

    @property
    def n_leaves(self) -> int:
        return self.n_heads

    def structure(self) -> dict[str, Any]:
        return {"wins": self.wins, "input_shape": self.input_shape}

    def rate_factor(self, parameter_name: str) -> float:
        return self.tuning_rate if ".branches." in parameter_name else 1.0

    def head_outputs(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.heads(self.trunk(x))
        return outputs.float()

    def forward(self, x: Tensor) -> Tensor:
        """The ensemble mean: of probabilities, or of scores if that is what was trained."""
        outputs = self.head_outputs(x)
        if self.task == "regression" or self.objective.loss == "score_averaged":
            return outputs.mean(0)
        return F.log_softmax(outputs, -1).logsumexp(0) - math.log(self.n_heads)

    def set_progress(self, progress: float) -> None:
        self._progress = progress

    @property
    def warming_up(self) -> bool:
        return self._specialises and self._progress < self.objective.warm_up

    @property
    def _specialises(self) -> bool:
        return self.objective.loss in ("mcl", "cmcl")

    def loss(self, batch: Batch) -> Tensor:
        """A batch's third tensor, if any, is [B, heads]: how often each row is in each head's bag."""
        outputs, y, objective = self.head_outputs(batch[0]), batch[1], self.objective
        counts = batch[2].T if len(batch) > 2 else 1.0
        match "independent" if self.warming_up else objective.loss:
            case "independent":
                return losses.independent(outputs, y, self.task, counts).mean()
            case "score_averaged":
                return losses.score_averaged(outputs, y, self.task).mean()
            case "probability_averaged":
                return losses.probability_averaged(outputs, y).mean()
            case "mcl":
                return losses.mcl(outputs, y, self.task, objective.k, counts).mean()
            case _:
                return losses.cmcl(outputs, y, objective.k, objective.beta, counts).mean()

    def validation_loss(self, batch: Batch) -> Tensor:
        # Judged by their mean, specialists would always be at their best before they specialise.
        return self.loss(batch) if self._specialises else self.served_loss(batch)
