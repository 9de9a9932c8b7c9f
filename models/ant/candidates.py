"""Training one way to grow one leaf, against the frozen rest of the tree."""

import copy
import os
import socket
import time
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from treetune.models.ant.config import ANTConfig
from treetune.models.ant.mixture import Mixture
from treetune.models.ant.tree import ANT, Node, Path, stacked
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import DivergedError, train
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.rows import Batch, Rows, TrainingData
from treetune.models.vision.image_encoding import augmented

Kind = Literal["split", "deepen"]


@dataclass(frozen=True)
class Candidate:
    """All that any worker needs, beside the data, to arrive at the same weights. Its modules are on the CPU."""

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
    deadline: Deadline


@dataclass(frozen=True)
class TrainedCandidate:
    growth: Node
    val_loss: float
    worker: str
    started: float
    ended: float


class LocalLoss(Trainee):
    """The whole tree's loss, from `frozen_outputs` and the new modules alone."""

    def __init__(self, growth: Node, mixture: Mixture) -> None:
        super().__init__()
        self.growth, self.mixture = growth, mixture

    def loss(self, batch: Batch) -> Tensor:
        features, y, log_reach, rest = batch
        terms = self.mixture.terms(*stacked(self.growth.arrivals(features, log_reach)), y)
        return self.mixture.loss(terms, y, rest)


def frozen_outputs(tree: ANT, path: Path, batch: Batch) -> Batch:
    """The leaf's features, the targets, log π of the leaf, and the total of the other leaves' terms."""
    x, y = batch
    arrivals = list(tree.eval().arrivals(x))
    place = tree.root.leaf_paths().index(path)
    terms = tree.mixture.terms(*stacked(arrivals), y)
    rest = tree.mixture.total(torch.cat([terms[:place], terms[place + 1 :]]))
    return arrivals[place].features, y, arrivals[place].log_reach, rest


def growth_rows(train_rows: Rows, config: ANTConfig) -> Rows:
    return augmented(train_rows.sample(config.growth_rows), config.augment if config.augment_growth else "none")


def train_candidate(data: TrainingData, candidate: Candidate) -> TrainedCandidate:
    """Leaves `candidate` as it was, so it can be run again."""
    started, config = time.time(), candidate.config
    local = LocalLoss(copy.deepcopy(candidate.growth), candidate.tree.mixture)
    with torch.random.fork_rng(devices=[]):
        frozen = data.remember((candidate.tree_id, candidate.path), partial(_frozen_data, data, candidate))
        torch.manual_seed(candidate.seed)
        deadline = candidate.deadline.within(candidate.seconds)
        try:
            val_loss = train(local, frozen, config.growth_training, deadline, patience=config.patience)
        except DivergedError:
            val_loss = float("inf")
    worker = f"{socket.gethostname()}:{os.getpid()}"
    return TrainedCandidate(local.growth.cpu(), val_loss, worker, started, time.time())


def _frozen_data(data: TrainingData, candidate: Candidate) -> TrainingData:
    freeze = partial(frozen_outputs, data.device.twin(candidate.tree), candidate.path)
    config = candidate.config
    train_rows, validation = growth_rows(data.train, config).map(freeze), data.validation.map(freeze)
    bytes_a_row = config.cache_mb * 2**20 / (train_rows.n + validation.n)
    if not config.augment_growth:
        train_rows = train_rows.cached(int(bytes_a_row * train_rows.n))
    return TrainingData(train_rows, validation.cached(int(bytes_a_row * validation.n)))


@torch.no_grad()
def inherited(solver: nn.Module, noise: float) -> nn.Module:
    """A copy of `solver`. Two exact copies would give their router no gradient, hence the noise."""
    child = copy.deepcopy(solver)
    for parameter in child.parameters():
        parameter.add_(noise * parameter.abs().mean() * torch.randn_like(parameter))
    return child
