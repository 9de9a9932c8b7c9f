"""A shared trunk under several heads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.tabular.dropout import QuickDropout
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import Batch
from treetune.models.treenet import losses
from treetune.models.treenet.config import SPECIALISING_LOSSES, LossName
from treetune.models.treenet.layers import Branches, HeadwiseLinear


@dataclass(frozen=True)
class Objective:
    """The loss that a TreeNet is trained on.

    Args:
        loss: `independent`, `score_averaged`, `probability_averaged`, `mcl` or `cmcl`.
        k: Under MCL and CMCL, how many heads learn from each row.
        beta: Under CMCL, the weight of the other heads' divergence from the uniform distribution.
        warm_up: The share of training in which MCL and CMCL use the independent loss, so that no head starts out dead.
    """

    loss: LossName = "independent"
    k: int = 1
    beta: float = 0.75
    warm_up: float = 0.0


class TreeNet(NeuralTree):
    """An ensemble whose members, the heads, share their first layers, the trunk.

    Nothing is routed: every head sees every input, and the answer is their mean. `TreeNet.dense` builds one for
    vectors.

    Args:
        trunk: A module that maps a batch to the features that all heads share.
        heads: A module that maps those features to [n_heads, B, outputs].
        n_heads: How many heads `heads` holds.
        task: `classification` or `regression`.
        objective: The loss to train on. By default each head has its own.
    """

    is_capturable = True

    def __init__(
        self,
        trunk: nn.Module,
        heads: nn.Module,
        n_heads: int,
        task: Task = "classification",
        objective: Objective | None = None,
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.heads = heads
        self.n_heads = n_heads
        self.task = task
        self.objective = objective or Objective()
        self.wins: list[list[int]] = []
        """[heads, classes], once trained: the validation rows on which each head was the best."""
        self.input_shape: tuple[int, ...] = ()
        self.tuning_rate = 1.0
        """The learning rate of the heads' own stages, as a multiple; pretrained ones need less."""
        self.mirrors_answers = False
        """Whether, once trained, it scores an image as the mean of it and its mirror image."""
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
        """Build a TreeNet of fully connected layers.

        Args:
            d_in: The width of the input, after `stem`.
            n_outputs: The number of classes, or of targets.
            n_heads: The number of heads.
            depth: The number of hidden layers from the input to each head's output.
            share_depth: How many of them, from the first, all heads share. With 0 the heads are an ordinary ensemble.
            width: The width of each hidden layer.
            dropout: The share of units that are dropped after each hidden layer.
            activation: Makes the module that follows each hidden layer.
            stem: Makes the module that comes before the first layer. If nothing is shared, each head has its own.
            task: `classification` or `regression`.
            objective: The loss to train on. By default each head has its own.

        Raises:
            ValueError: `share_depth` is negative, or more than `depth`.
        """
        if not 0 <= share_depth <= depth:
            raise ValueError(f"share_depth must be from 0 to depth ({depth}), not {share_depth}.")
        trunk = nn.Sequential()
        heads = nn.Sequential()
        if share_depth:
            trunk.append(stem())
        else:
            heads.append(Branches(stem() for _ in range(n_heads)))
        for layer in range(depth):
            d_layer = width if layer else d_in
            if layer < share_depth:
                trunk.extend([nn.Linear(d_layer, width), activation(), QuickDropout(dropout)])
            else:
                heads.extend([HeadwiseLinear(n_heads, d_layer, width), activation(), QuickDropout(dropout)])
        heads.append(HeadwiseLinear(n_heads, width if depth else d_in, n_outputs))
        return cls(trunk, heads, n_heads, task, objective)

    @property
    def n_leaves(self) -> int:
        """The number of heads."""
        return self.n_heads

    def structure(self) -> dict[str, Any]:
        """Return, as JSON, what is saved beside the weights: the heads' wins and the shape of one input."""
        return {"wins": self.wins, "input_shape": self.input_shape}

    def rate_factor(self, parameter_name: str) -> float:
        """Return a parameter's learning rate as a multiple of the config's: `tuning_rate` in a head's own stages.

        Args:
            parameter_name: Its name in `named_parameters()`.
        """
        return self.tuning_rate if ".branches." in parameter_name else 1.0

    def head_outputs(self, x: Tensor) -> Tensor:
        """Give each head's own answer.

        Args:
            x: A batch of inputs, [B, ...].

        Returns:
            Class scores or predicted values, [n_heads, B, outputs].
        """
        outputs: Tensor = self.heads(self.trunk(x))
        if self.mirrors_answers and not self.training:
            outputs = (outputs + self.heads(self.trunk(x.flip(3)))) / 2
        return outputs.float()

    def forward(self, x: Tensor) -> Tensor:
        """Give the heads' mean: of their probabilities, or of their scores if that is what was trained.

        Args:
            x: A batch of inputs, [B, ...].

        Returns:
            Scores whose softmax is the class probabilities, or predicted values, [B, outputs].
        """
        outputs = self.head_outputs(x)
        if self.task == "regression" or self.objective.loss == "score_averaged":
            return outputs.mean(0)
        return F.log_softmax(outputs, -1).logsumexp(0) - math.log(self.n_heads)

    def set_progress(self, progress: float) -> None:
        """Tell the network how far training has come, which ends the warm-up of MCL and CMCL.

        Args:
            progress: The share of training that is done, from 0 to 1.
        """
        self._progress = progress

    @property
    def warming_up(self) -> bool:
        """Whether the independent loss still stands in for MCL or CMCL."""
        return self._specialises and self._progress < self.objective.warm_up

    @property
    def _specialises(self) -> bool:
        return self.objective.loss in SPECIALISING_LOSSES

    def loss(self, batch: Batch) -> Tensor:
        """Return the objective's mean loss on a batch, to minimise.

        Args:
            batch: The inputs and the targets. A third tensor, [B, n_heads], says how often each row is in each
                head's bag.
        """
        outputs = self.head_outputs(batch[0])
        y = batch[1]
        objective = self.objective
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
        """Return the mean loss by which the best epoch is chosen: that of the heads' mean, or MCL's or CMCL's own.

        Judged by their mean, specialists would always be at their best before they specialise.

        Args:
            batch: The inputs and the targets.
        """
        return self.loss(batch) if self._specialises else self.served_loss(batch)
