"""One forward and backward pass for several modules, by `torch.func.vmap` over their stacked weights."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.devices.precision import fast_convolutions
from treetune.models.training.graphs import Pass
from treetune.models.training.loop import Run, train_in_step
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.optimizer import Optimizer
from treetune.models.training.rows import Batch


class CannotStackError(Exception):
    """These modules must be trained one by one."""


def train_stacked(
    runs: Sequence[Run], config: TrainingConfig, deadline: Deadline, rows_to_score: int = 0
) -> list[float]:
    """Train the runs' modules as `train` would each, but with one pass and one update for all in each step.

    The modules must differ only in the values of their parameters and buffers. After an error they are part-trained.

    Args:
        runs: The modules, each with its own rows. All are on one device, to which the modules are moved.
        config: The epochs, the batch size and the optimizer's settings.
        deadline: When training must be over.
        rows_to_score: Time is left before the deadline for each module to predict this many rows.

    Returns:
        The validation loss of each module's best weights.

    Raises:
        CannotStackError: Their shapes differ, or `vmap` cannot run their loss, perhaps for lack of memory.
        DivergedError: No validation of one of them gave a finite loss.
    """
    stack = _Stack([run.module.to(run.data.device.where) for run in runs])

    def fetch(indices: Sequence[Tensor]) -> Batch:
        batches = [run.data.train.fetch(index) for run, index in zip(runs, indices, strict=True)]
        return tuple(torch.stack(column) for column in zip(*batches, strict=True))

    def backward(indices: Sequence[Tensor]) -> Tensor:
        return stack.compute_gradients(fetch(indices))

    optimizer = Optimizer(runs[0].module, config.weight_decay, config.optimizer, stack.tensors)
    val_losses = train_in_step(
        runs, backward, Pass(fetch, stack.compute_gradients), optimizer, config, deadline, rows_to_score
    )
    stack.dissolve()
    return val_losses


class _Loss(nn.Module):
    """A module's loss as a `forward`, which is all that `functional_call` calls."""

    def __init__(self, module: Trainee) -> None:
        super().__init__()
        self.module = module

    def forward(self, batch: Batch) -> Tensor:
        return self.module.loss(batch)


class _Stack:
    """The members' parameters and buffers, stacked along a new first axis.

    Each member's own tensors become views of them. So a member follows its schedule, projects its weights, is validated
    and keeps its best weights just as it would alone.

    Attributes:
        tensors: The stacked tensors, by their name in a member.
    """

    def __init__(self, members: Sequence[Trainee]) -> None:
        self._own = [dict(member.named_parameters()) | dict(member.named_buffers()) for member in members]
        if any(_shapes(own) != _shapes(self._own[0]) for own in self._own):
            raise CannotStackError("The modules differ in shape.")
        self.tensors: dict[str, Tensor] = {}
        for name, first in self._own[0].items():
            stacked = torch.stack([own[name].detach() for own in self._own])
            for own, view in zip(self._own, stacked, strict=True):
                own[name].data = view
            self.tensors[name] = stacked.requires_grad_(first.requires_grad)
        self._loss = _Loss(members[0])
        self._losses = torch.func.vmap(self._loss_with, randomness="different")
        self._arguments = {f"module.{name}": tensor for name, tensor in self.tensors.items()}

    def compute_gradients(self, batches: Batch) -> Tensor:
        """Compute the gradients for a batch of each member's, [members, B, ...], and return their losses."""
        try:
            with fast_convolutions(batches[0][0]):
                losses: Tensor = self._losses(self._arguments, batches)
        except RuntimeError as error:
            raise CannotStackError(str(error)) from None
        losses.sum().backward()
        return losses.detach()

    def dissolve(self) -> None:
        """Give each member tensors of its own again, so that saving or keeping one does not take the others along."""
        for own in self._own:
            for tensor in own.values():
                tensor.data = tensor.detach().clone()

    def _loss_with(self, tensors: dict[str, Tensor], batch: Batch) -> Tensor:
        loss: Tensor = torch.func.functional_call(self._loss, tensors, (batch,), tie_weights=False)
        return loss


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
