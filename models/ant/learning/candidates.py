"""Training one way to grow one leaf, against the frozen rest of the tree."""

import copy
import os
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from treetune.models.ant.config import ANTConfig
from treetune.models.ant.mixture import Mixture
from treetune.models.ant.tree import ANT, Node, Path, stacked
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import DivergedError, Run, train
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.rows import Batch, Rows, TrainingData
from treetune.models.training.stacked.stack import CannotStackError, train_stacked
from treetune.models.vision.image_encoding import augmented

Kind = Literal["split", "deepen"]


@dataclass(frozen=True)
class Candidate:
    """One way to grow one leaf.

    It has all that any worker needs, beside the data, to arrive at the same weights. Its modules are on the CPU.
    """

    tree: ANT
    tree_id: str
    """The same for as long as `tree` is unchanged."""
    path: Path
    kind: Kind
    width: int
    growth: Node
    """Untrained; it would take the place of the leaf's solver."""
    config: ANTConfig
    seed: int
    seconds: float
    """The longest that it may train, if `deadline` does not come sooner."""
    deadline: Deadline
    left_classes: Tensor | None = None
    """For a split by classes: 1 for those that its router is taught to send left, [classes]."""


@dataclass(frozen=True)
class TrainedCandidate:
    """What comes back from training a candidate."""

    growth: Node
    val_loss: float
    """The whole tree's, were it to grow so. It is infinite if training diverged."""
    worker: str
    """The host and process that trained it."""
    started: float
    ended: float


class LocalLoss(Trainee):
    """The whole tree's loss, from `frozen_outputs` and the new modules alone."""

    is_capturable = True

    left_classes: Tensor | None

    def __init__(self, growth: Node, mixture: Mixture, left_classes: Tensor | None = None) -> None:
        super().__init__()
        self.growth = growth
        self.mixture = mixture
        self.register_buffer("left_classes", left_classes, persistent=False)

    def loss(self, batch: Batch) -> Tensor:
        """Add the new leaves' terms to the frozen leaves' total: for classes, -log(e^rest + Σ_l π_l p_l(y)).

        In training, a split by classes also pays the cross-entropy of its router's turn.
        """
        features, y, leaf_log_reach, rest = batch
        log_reach, outputs = stacked(self.growth.arrivals(features, leaf_log_reach))
        loss = self.mixture.loss(self.mixture.terms(log_reach, outputs, y), y, rest)
        if self.left_classes is None or not self.training:
            return loss
        log_taught_turn = torch.lerp(log_reach[1], log_reach[0], self.left_classes[y]) - leaf_log_reach
        return loss - (leaf_log_reach.exp() * log_taught_turn).mean()


def frozen_outputs(tree: ANT, path: Path, batch: Batch) -> Batch:
    """Compute all that the candidates for the leaf at `path` need of the frozen tree.

    Returns:
        The leaf's features, the targets, log π of the leaf, and the total of the other leaves' terms.
    """
    x, y = batch
    arrivals = list(tree.eval().arrivals(x))
    place = tree.root.leaf_paths().index(path)
    log_reach, outputs = stacked(arrivals)
    terms = tree.mixture.terms(log_reach, outputs, y)
    rest = tree.mixture.total(torch.cat([terms[:place], terms[place + 1 :]]))
    return arrivals[place].features, y, arrivals[place].log_reach, rest


def growth_rows(train_rows: Rows, config: ANTConfig) -> Rows:
    """Sample the rows that the root and the candidates train on, the same ones in every process."""
    augmentation = config.augment if config.augment_growth else "none"
    return augmented(train_rows.sample(config.growth_rows), augmentation)


def train_candidate(data: TrainingData, candidate: Candidate) -> TrainedCandidate:
    """Train a copy of the candidate's new modules. The candidate stays as it was, so it can be run again."""
    started = time.time()
    config = candidate.config
    local = LocalLoss(copy.deepcopy(candidate.growth), candidate.tree.mixture, candidate.left_classes)
    with torch.random.fork_rng(devices=[]):
        frozen = data.remember((candidate.tree_id, candidate.path), partial(_frozen_data, data, candidate))
        torch.manual_seed(candidate.seed)
        deadline = candidate.deadline.within(candidate.seconds)
        try:
            val_loss = train(local, frozen, config.growth_training, deadline, patience=config.patience)
        except DivergedError:
            val_loss = float("inf")
    return _trained(local, val_loss, started)


def train_alike(data: TrainingData, candidates: Sequence[Candidate]) -> list[TrainedCandidate]:
    """Train candidates of one leaf and one shape, each as `train_candidate` would, as one batched model if it can."""
    if len(candidates) > 1:
        try:
            return _train_batched(data, candidates)
        except (CannotStackError, DivergedError, torch.OutOfMemoryError):
            pass  # one by one, a fault stays with its own candidate
    return [train_candidate(data, candidate) for candidate in candidates]


def _train_batched(data: TrainingData, candidates: Sequence[Candidate]) -> list[TrainedCandidate]:
    started = time.time()
    first = candidates[0]
    config = first.config
    local_losses = [LocalLoss(copy.deepcopy(each.growth), each.tree.mixture, each.left_classes) for each in candidates]
    with torch.random.fork_rng(devices=[]):
        frozen = data.remember((first.tree_id, first.path), partial(_frozen_data, data, first))
        runs = []
        for candidate, local in zip(candidates, local_losses, strict=True):
            torch.manual_seed(candidate.seed)
            runs.append(Run(local, frozen, patience=config.patience))
        deadline = first.deadline.within(first.seconds * len(candidates))
        val_losses = train_stacked(runs, config.growth_training, deadline)
    return [_trained(local, val_loss, started) for local, val_loss in zip(local_losses, val_losses, strict=True)]


def _trained(local: LocalLoss, val_loss: float, started: float) -> TrainedCandidate:
    worker = f"{socket.gethostname()}:{os.getpid()}"
    return TrainedCandidate(local.growth.cpu(), val_loss, worker, started, ended=time.time())


def _frozen_data(data: TrainingData, candidate: Candidate) -> TrainingData:
    """Turn the rows into `frozen_outputs`, which are computed once where they fit in `cache_mb`."""
    config = candidate.config
    freeze = partial(frozen_outputs, data.device.twin(candidate.tree), candidate.path)
    train_rows = growth_rows(data.train, config).map(freeze)
    validation = data.validation.map(freeze)
    bytes_per_row = config.cache_mb * 2**20 / (train_rows.n + validation.n)
    if not config.augment_growth:
        train_rows = train_rows.cached(int(bytes_per_row * train_rows.n))
    return TrainingData(train_rows, validation.cached(int(bytes_per_row * validation.n)))
