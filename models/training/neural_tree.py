"""What the training loop asks of a module, and what the product asks of a trained tree."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.training.rows import Batch


class Trainee(nn.Module, ABC):
    """A module that the training loop can train: a whole tree, or a part of one."""

    is_capturable: ClassVar[bool] = False
    """Whether every step runs the same operations on the same numbers, but for its tensors and `warming_up`.

    Its steps can then be replayed from a CUDA graph.
    """

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss of a batch, which training minimises.

        Args:
            batch: The inputs, the targets, and whatever else the loss needs for each row.
        """

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the mean loss by which the best epoch is chosen.

        Args:
            batch: The inputs, the targets, and whatever else the loss needs for each row.
        """
        return self.loss(batch)

    def set_progress(self, progress: float) -> None:
        """Follow the course of training, for annealing and warm-up. The loop calls it before each step.

        Args:
            progress: The share of training done, from 0 to 1.
        """

    def project(self) -> None:
        """Bring the weights back within their constraints. The loop calls it after each step."""

    @property
    def warming_up(self) -> bool:
        """Whether the loss is not yet the real one, so that this epoch must not be chosen as the best."""
        return False

    def rate_factor(self, parameter_name: str) -> float:
        """Return the learning rate of a parameter, as a multiple of the config's.

        Args:
            parameter_name: Its name in `named_parameters`.
        """
        return 1.0


class NeuralTree(Trainee):
    """The tree of any family.

    `forward` gives [B, outputs]: scores whose softmax is the class probabilities, or predicted values.
    """

    task: Task

    @property
    @abstractmethod
    def n_leaves(self) -> int:
        """The number of leaves."""

    def structure(self) -> dict[str, Any]:
        """Return, as JSON, what training decided about the module's shape and the config does not say."""
        return {}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return other ways to answer than `forward`, such as following one path. Each is scored beside it."""
        return {}

    def head_outputs(self, x: Tensor) -> Tensor:
        """Return each head's own output, [heads, B, outputs]. Most trees have one head.

        Args:
            x: A batch of inputs, as `forward` takes it.
        """
        output: Tensor = self(x)
        return output[None]

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss of a batch, which training minimises. By default it is `served_loss`.

        Args:
            batch: The inputs, the targets, and whatever else the loss needs for each row.
        """
        return self.served_loss(batch)

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the mean loss by which the best epoch is chosen. By default it is `served_loss`.

        Args:
            batch: The inputs, the targets, and whatever else the loss needs for each row.
        """
        return self.served_loss(batch)

    def served_loss(self, batch: Batch) -> Tensor:
        """Return the cross-entropy or the mean squared error of the answers that `forward` gives.

        Args:
            batch: The inputs and the targets.
        """
        return row_losses(self(batch[0]), batch[1], self.task).mean()


def row_losses(output: Tensor, y: Tensor, task: Task) -> Tensor:
    """Return each row's cross-entropy or mean squared error. [..., B, outputs] -> [..., B]"""
    if task == "regression":
        return (output - y).square().mean(-1)
    return -pick_class(F.log_softmax(output, -1), y)


def pick_class(scores: Tensor, y: Tensor) -> Tensor:
    """Return each row's score for its own class. [..., B, classes] -> [..., B]"""
    return scores.gather(-1, y[:, None].expand(*scores.shape[:-1], 1)).squeeze(-1)


def count_parameters(module: nn.Module) -> int:
    """Count the numbers in the module's parameters. Buffers are left out."""
    return sum(parameter.numel() for parameter in module.parameters())
