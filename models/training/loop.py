"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.devices.precision import fast_convolutions
from treetune.models.training.graphs import GraphedSteps, Pass
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.optimizer import Optimizer
from treetune.models.training.rows import Batch, Rows, TrainingData

_WARM_UP = 0.05
_STEP_DECAY_EPOCHS = 50
_MAX_VALIDATIONS = 15
_LEAST_PART = 2  # batch norm needs two rows
_FORWARD_SHARE = 0.4  # of the time that a training step takes
# The first steps are slow. Without this head start they would let the clock steer a run that has time to spare.
_CLOCK_HEAD_START = 0.05


class DivergedError(ArithmeticError):
    """Training gave numbers that are not finite."""


@dataclass(frozen=True)
class Checkpoint:
    """A point of the learning curve.

    Args:
        progress: The share of training done.
        train_loss: The mean over the batches since the last checkpoint.
        val_loss: The loss on the validation rows.
        best_epochs: How many passes over the training rows the best weights so far have had.
    """

    progress: float
    train_loss: float
    val_loss: float
    best_epochs: float = 0.0


def train(
    module: Trainee,
    data: TrainingData,
    config: TrainingConfig,
    deadline: Deadline,
    *,
    patience: int | None = None,
    may_keep_start: bool = False,
    observe: Callable[[Checkpoint], None] | None = None,
    rows_to_score: int = 0,
) -> float:
    """Train `module`, and leave it in eval mode with its best weights.

    The schedule follows the steps or the clock, whichever is further on, so a run that is short of time still ends
    annealed.

    Args:
        module: What is trained. It is moved to the data's device.
        data: The rows to train on, and those by which the best weights are chosen.
        config: The epochs, the batch size and the optimizer's settings.
        deadline: When training must be over.
        patience: If given, every epoch is validated, and this many without a gain end the run.
        may_keep_start: Whether the weights that the module starts with may turn out the best.
        observe: Called after each validation.
        rows_to_score: Time is left before the deadline to predict this many rows.

    Returns:
        The validation loss of the best weights.

    Raises:
        DivergedError: No validation gave a finite loss.
    """
    device = data.device
    module.to(device.where)

    def backward(indices: Sequence[Tensor]) -> Tensor:
        return device.retrying(partial(compute_gradients, module, data.train, indices[0]))

    run = Run(module, data, observe, patience)
    if may_keep_start:
        run.keep_if_best(epochs_done=0.0)
    optimizer = Optimizer(module, config.weight_decay, config.optimizer)
    one_pass = Pass(lambda indices: data.train.fetch(indices[0]), partial(_backward, module))
    return train_in_step([run], backward, one_pass, optimizer, config, deadline, rows_to_score)[0]


class Run:
    """One module's own part in a training: its rows and their order, and its best weights so far.

    The order is seeded by one draw from torch's global generator, so it is the same whatever trains beside it.

    Args:
        module: What is trained.
        data: The rows to train on, and those by which the best weights are chosen.
        observe: Called after each validation.
        patience: If given, every epoch is validated, and this many without a gain end the run.
    """

    def __init__(
        self,
        module: Trainee,
        data: TrainingData,
        observe: Callable[[Checkpoint], None] | None = None,
        patience: int | None = None,
    ) -> None:
        self.module = module
        self.data = data
        self.patience = patience
        self.is_over = False
        self._observe = observe
        self._seed = int(torch.randint(2**62, ()))
        self._best_loss = math.inf
        self._best_epochs = 0.0
        self._best_state: dict[str, Tensor] | None = None
        self._validations_since_gain = 0

    def batches(self, steps_per_epoch: int, batch_size: int) -> Iterator[Tensor]:
        """Yield batches of one size for ever. An epoch's last is filled up with the first rows of its first."""
        generator = torch.Generator().manual_seed(self._seed)
        n_rows = self.data.train.n
        places = torch.arange(steps_per_epoch * batch_size) % n_rows
        while True:
            yield from torch.randperm(n_rows, generator=generator)[places].split(batch_size)

    def keep_if_best(self, epochs_done: float) -> float:
        """Return the validation loss, and keep a copy of the weights if it is the least so far."""
        loss = evaluate(self.module, self.data.validation)
        if not self.module.warming_up:
            self._validations_since_gain += 1
            if loss < self._best_loss:
                self._best_loss = loss
                self._best_epochs = epochs_done
                self._validations_since_gain = 0
                self._best_state = {name: value.clone() for name, value in self.module.state_dict().items()}
        return loss

    def validate(self, progress: float, epochs_done: float, train_loss: float) -> None:
        """Add a point to the learning curve, and end the run if it has diverged or run out of patience."""
        self.module.set_progress(progress)
        val_loss = self.keep_if_best(epochs_done)
        if math.isfinite(val_loss) and self._observe:
            self._observe(Checkpoint(progress, train_loss, val_loss, self._best_epochs))
        is_stale = bool(self.patience and self._validations_since_gain >= self.patience)
        self.is_over = is_stale or not math.isfinite(val_loss)
        self.module.train()

    def restore_best(self) -> float:
        """Give the module its best weights, put it in eval mode, and return their validation loss."""
        if self._best_state is None:
            raise DivergedError("Training diverged: the validation loss is not finite. Lower learning_rate.")
        self.module.load_state_dict(self._best_state)
        self.module.eval()
        return self._best_loss


def train_in_step(
    runs: Sequence[Run],
    backward: Callable[[Sequence[Tensor]], Tensor],
    one_pass: Pass,
    optimizer: Optimizer,
    config: TrainingConfig,
    deadline: Deadline,
    rows_to_score: int = 0,
) -> list[float]:
    """Take one run or several through the same schedule, and return the validation loss of each one's best weights.

    Args:
        runs: Their modules are on the data's device.
        backward: Given the indices of each run's batch, computes all gradients, and returns each run's loss.
        one_pass: The same in two halves, for a CUDA graph.
        optimizer: Applies those gradients.
        config: The epochs, the batch size and the learning rate.
        deadline: When training must be over.
        rows_to_score: Time is left before the deadline for each module to predict this many rows.
    """
    n_rows = max(run.data.train.n for run in runs)
    schedule = _Schedule(config, n_rows, deadline, rows_to_predict=runs[0].data.validation.n + rows_to_score)
    batch_size = math.ceil(n_rows / schedule.steps_per_epoch)  # even sizes: no tiny last batch
    validation_spacing = 0.0 if any(run.patience for run in runs) else 1 / _MAX_VALIDATIONS
    validated_at = 0.0
    losses: list[Tensor] = []
    graphed = GraphedSteps([run.module for run in runs], one_pass, optimizer, runs[0].data.device)

    for run in runs:
        run.module.train()
    for indices in zip(*(run.batches(schedule.steps_per_epoch, batch_size) for run in runs), strict=True):
        for run in runs:
            run.module.set_progress(schedule.progress)
        loss = graphed.take(indices, schedule.learning_rate)
        if loss is None:
            loss = backward(indices)
            optimizer.step(schedule.learning_rate)
            for run in runs:
                run.module.project()
        losses.append(loss)
        runs[0].data.device.keep_pace()
        schedule.advance()

        is_due = schedule.is_at_end_of_epoch and schedule.progress - validated_at >= validation_spacing
        if not (is_due or schedule.is_over):
            continue
        train_losses = torch.stack(losses).view(-1, len(runs)).mean(0).tolist()
        for run, train_loss in zip(runs, train_losses, strict=True):
            if not run.is_over:
                run.validate(schedule.progress, schedule.epochs_done, train_loss)
        if schedule.is_over or all(run.is_over for run in runs):
            break
        validated_at = schedule.progress
        losses = []
    return [run.restore_best() for run in runs]


def compute_gradients(module: Trainee, rows: Rows, index: Tensor) -> Tensor:
    """Compute the gradients of the batch of `rows` at `index`, and return its loss.

    The host never waits for a GPU in here. Once memory has run out, the batch goes through in parts whose gradients
    add up, so the config keeps its meaning.
    """
    if not rows.device.halvings:
        return _backward(module, rows.fetch(index))
    module.zero_grad()  # of the attempt that ran out
    parts = index.tensor_split(max(1, min(2**rows.device.halvings, len(index) // _LEAST_PART)))
    return torch.stack([_backward(module, rows.fetch(part), len(part) / len(index)) for part in parts]).sum()


def _backward(module: Trainee, batch: Batch, share: float = 1.0) -> Tensor:
    """Add the gradients of rows that are `share` of a batch, and return their part of its loss."""
    with fast_convolutions(batch[0]):
        loss = module.loss(batch)
    if share < 1:
        loss = loss * share
    loss.backward()
    return loss.detach()


@torch.no_grad()
def evaluate(module: Trainee, rows: Rows) -> float:
    """Put `module` in eval mode, and return its mean validation loss over `rows`."""

    def total() -> float:
        return float(sum(module.validation_loss(chunk).double() * len(chunk[0]) for chunk in rows.chunks()))

    module.eval()
    return rows.device.retrying(total) / rows.n


class _Schedule:
    """How far a run has come, by its steps or by the clock, and the learning rate at that point."""

    def __init__(self, config: TrainingConfig, n_rows: int, deadline: Deadline, rows_to_predict: int) -> None:
        self._config = config
        self._n_rows = n_rows
        self._rows_to_predict = rows_to_predict
        self.steps_per_epoch = math.ceil(n_rows / config.batch_size)
        self._n_steps = config.epochs * self.steps_per_epoch
        self._started = time.time()
        self._deadline = deadline
        self._allowed_seconds = deadline.seconds_left
        self._steps_done = 0
        self.progress = 0.0

    @property
    def is_over(self) -> bool:
        return self.progress == 1

    @property
    def epochs_done(self) -> float:
        return self._steps_done / self.steps_per_epoch

    @property
    def is_at_end_of_epoch(self) -> bool:
        return self._steps_done % self.steps_per_epoch == 0

    @property
    def learning_rate(self) -> float:
        progress = max(self.progress, 0.5 / self._n_steps)  # the warm-up would give the first step a rate of 0
        return self._config.learning_rate * _decay_factor(self._config, progress)

    def advance(self) -> None:
        """Count one step, and read the clock."""
        self._steps_done += 1
        self.progress = min(1.0, max(self._steps_done / self._n_steps, self._progress_by_clock()))
        if self.is_over and self._steps_done < self._n_steps:
            self._deadline.note_work_cut_short()

    def _progress_by_clock(self) -> float:
        elapsed = time.time() - self._started
        seconds_a_row = _FORWARD_SHARE * elapsed * self.steps_per_epoch / (self._steps_done * self._n_rows)
        seconds_to_predict = seconds_a_row * self._rows_to_predict
        seconds_to_train = max(self._allowed_seconds - seconds_to_predict, self._allowed_seconds / 2, 1e-9)
        return (elapsed / seconds_to_train - _CLOCK_HEAD_START) / (1 - _CLOCK_HEAD_START)


def _decay_factor(config: TrainingConfig, progress: float) -> float:
    if config.decay == "constant":
        return 1.0
    if config.decay == "step":
        return math.pow(0.1, progress * config.epochs // _STEP_DECAY_EPOCHS)
    return min(progress / _WARM_UP, 1.0) * (1 + math.cos(math.pi * progress)) / 2
