"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import torch
from torch import Tensor

from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.optimizer import Optimizer
from treetune.models.training.precision import fast_convolutions
from treetune.models.training.rows import Rows, TrainingData

_WARM_UP = 0.05
_STEP_DECAY_EPOCHS = 50
_MAX_VALIDATIONS = 15
_LEAST_PART = 2  # batch norm needs two rows
_FORWARD_SHARE = 0.4  # of the time that a training step takes
# The first steps are slow. Without this head start they would let the clock steer a run that has time to spare.
_CLOCK_HEAD_START = 0.05


class DivergedError(ArithmeticError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    progress: float
    train_loss: float
    val_loss: float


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
    """Train, leave `module` in eval mode with its best weights, and return their validation loss.

    The schedule follows the steps or the clock, whichever is further on, so a run that is short of time
    still ends annealed. With `patience`, every epoch is validated and that many without a gain end the run.
    Time is left before the deadline to predict `rows_to_score` rows. `module` is moved to the data's device.
    """
    device = data.device
    module.to(device.where)
    optimizer = Optimizer(module, config.weight_decay, config.optimizer)
    best = _BestWeights(module, data.validation)
    if may_keep_start:
        best.validate()
    steps_per_epoch = math.ceil(data.train.n / config.batch_size)
    n_steps = config.epochs * steps_per_epoch
    spacing = 0.0 if patience else 1 / _MAX_VALIDATIONS
    started, allowed = time.time(), deadline.seconds_left
    progress = validated_at = 0.0
    losses: list[Tensor] = []

    module.train()
    for step, index in enumerate(_shuffled_batches(data.train.n, steps_per_epoch), start=1):
        module.set_progress(progress)
        losses.append(device.retrying(partial(compute_gradients, module, data.train, index)))
        optimizer.step(config.learning_rate * _rate(config, max(progress, 0.5 / n_steps)))
        device.keep_pace()

        elapsed = time.time() - started
        seconds_a_row = _FORWARD_SHARE * elapsed * steps_per_epoch / (step * data.train.n)
        clock = elapsed / max(allowed - seconds_a_row * (data.validation.n + rows_to_score), allowed / 2, 1e-9)
        progress = min(1.0, max(step / n_steps, (clock - _CLOCK_HEAD_START) / (1 - _CLOCK_HEAD_START)))
        if progress == 1 or (step % steps_per_epoch == 0 and progress - validated_at >= spacing):
            module.set_progress(progress)
            val_loss = best.validate()
            if not math.isfinite(val_loss):
                break
            if observe:
                observe(Checkpoint(progress, float(torch.stack(losses).mean()), val_loss))
            if progress == 1 or (patience and best.validations_since_gain >= patience):
                break
            validated_at, losses = progress, []
            module.train()
    return best.restore()


def compute_gradients(module: Trainee, rows: Rows, index: Tensor) -> Tensor:
    """Of one batch's loss, which is returned. The host never waits for a GPU in here.

    Once memory has run out, the batch goes through in parts whose gradients add up, so the config keeps its meaning.
    """

    def backward(part: Tensor) -> Tensor:
        batch = rows.fetch(part)
        with fast_convolutions(batch[0]):
            loss = module.loss(batch)
        if len(part) < len(index):
            loss = loss * (len(part) / len(index))
        loss.backward()
        return loss.detach()

    if not rows.device.halvings:
        return backward(index)
    module.zero_grad()  # of the attempt that ran out
    n_parts = max(1, min(2**rows.device.halvings, len(index) // _LEAST_PART))
    return torch.stack([backward(part) for part in index.tensor_split(n_parts)]).sum()


@torch.no_grad()
def evaluate(module: Trainee, rows: Rows) -> float:
    def total() -> float:
        return float(sum(module.validation_loss(chunk).double() * len(chunk[0]) for chunk in rows.chunks()))

    module.eval()
    return rows.device.retrying(total) / rows.n


def _shuffled_batches(n_rows: int, steps_per_epoch: int) -> Iterator[Tensor]:
    for _ in count():
        yield from torch.randperm(n_rows).tensor_split(steps_per_epoch)  # even sizes: no tiny last batch


def _rate(config: TrainingConfig, progress: float) -> float:
    if config.decay == "constant":
        return 1.0
    if config.decay == "step":
        return math.pow(0.1, progress * config.epochs // _STEP_DECAY_EPOCHS)
    return min(progress / _WARM_UP, 1.0) * (1 + math.cos(math.pi * progress)) / 2


class _BestWeights:
    def __init__(self, module: Trainee, validation: Rows) -> None:
        self._module, self._validation = module, validation
        self._loss = math.inf
        self._state: dict[str, Tensor] | None = None
        self.validations_since_gain = 0

    def validate(self) -> float:
        loss = evaluate(self._module, self._validation)
        if not self._module.warming_up:
            self.validations_since_gain += 1
            if loss < self._loss:
                self._loss, self.validations_since_gain = loss, 0
                self._state = {name: value.clone() for name, value in self._module.state_dict().items()}
        return loss

    def restore(self) -> float:
        if self._state is None:
            raise DivergedError("Training diverged: the validation loss is not finite. Lower learning_rate.")
        self._module.load_state_dict(self._state)
        self._module.eval()
        return self._loss
