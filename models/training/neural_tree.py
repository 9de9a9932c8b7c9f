"""What the training loop asks of a module, and what the product asks of a trained tree."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.training.rows import Batch


class Trainee(nn.Module, ABC):
    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """The mean loss of a batch, to minimise."""

    def validation_loss(self, batch: Batch) -> Tensor:
        """The mean loss by which the best epoch is chosen."""
        return self.loss(batch)

    def set_progress(self, progress: float) -> None:
        """Called before each step with the share of training done, for annealing and warm-up."""

    @property
    def warming_up(self) -> bool:
        """Whether the loss is not yet the real one, so that this epoch must not be chosen as the best."""
        return False

    def rate_factor(self, parameter_name: str) -> float:
        """The learning rate of a parameter, as a multiple of the config's."""
        return 1.0


class NeuralTree(Trainee):
    """`forward` gives [B, outputs]: scores whose softmax is the class probabilities, or predicted values."""

    task: Task

    @property
    @abstractmethod
    def n_leaves(self) -> int: ...

    def structure(self) -> dict[str, Any]:
        """As JSON, what training decided about the module's shape and the config does not say."""
        return {}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Other ways to answer than `forward`, such as following one path. Each is scored beside it."""
        return {}

    def head_outputs(self, x: Tensor) -> Tensor:
        """[heads, B, outputs]. Most trees have one answer."""
        output: Tensor = self(x)
        return output[None]

    def loss(self, batch: Batch) -> Tensor:
        return self.served_loss(batch)

    def validation_loss(self, batch: Batch) -> Tensor:
        return self.served_loss(batch)

    def served_loss(self, batch: Batch) -> Tensor:
        return row_losses(self(batch[0]), batch[1], self.task).mean()


def row_losses(output: Tensor, y: Tensor, task: Task) -> Tensor:
    """Cross-entropy or mean squared error. [..., B, outputs] -> [..., B]"""
    if task == "regression":
        return (output - y).square().mean(-1)
    return -pick_class(F.log_softmax(output, -1), y)


def pick_class(scores: Tensor, y: Tensor) -> Tensor:
    """Each row's score for its own class. [..., B, classes] -> [..., B]"""
    return scores.gather(-1, y[:, None].expand(*scores.shape[:-1], 1)).squeeze(-1)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
