"""The half of a family that builds and trains modules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer
from treetune.models.model import Scaling
from treetune.models.settings.config import ConfigT, TrainingConfig
from treetune.models.tabular.encoders import Encoder
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import Checkpoint, train
from treetune.models.training.neural_tree import NeuralTree, count_parameters
from treetune.models.training.rows import TrainingData

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")


class TooLargeError(Exception):
    pass


class Mapper(Protocol):
    """Runs `work(data, job)` for each job, here or on other workers, and returns the results in order."""

    def __call__(self, work: Callable[[TrainingData, JobT], ResultT], jobs: Sequence[JobT]) -> list[ResultT]: ...


@dataclass(frozen=True)
class SerialMapper:
    data: TrainingData

    def __call__(self, work: Callable[[TrainingData, JobT], ResultT], jobs: Sequence[JobT]) -> list[ResultT]:
        return [work(self.data, job) for job in jobs]


@dataclass(frozen=True)
class FitContext:
    map: Mapper
    deadline: Deadline = field(default_factory=Deadline)
    observe: Callable[[NeuralTree, Checkpoint], None] = lambda tree, checkpoint: None
    """To be called as the whole tree trains. It draws the learning curve, and may end a weak trial."""
    max_params: int | None = None
    rows_to_score: int = 0
    """How many rows the model must still predict, after its training and before the deadline."""
    artifacts: dict[str, Any] = field(default_factory=dict)
    """As `Fit.artifacts`, for what is known early and should be logged even if the trial is then pruned."""
    backbone_weights: bytes | None = None
    """Of the frozen backbone's whole network, for a config that tunes its last stages."""
    training_images: Callable[[Tensor], Tensor] = lambda rows: torch.empty(0)
    """The uint8 pictures behind training rows."""

    def train(
        self, tree: NeuralTree, data: TrainingData, config: TrainingConfig, may_keep_start: bool = False
    ) -> float:
        """The tree's last training: observed, and over in time for its scoring. Returns the validation loss."""
        observe = partial(self.observe, tree)
        return train(
            tree,
            data,
            config,
            self.deadline,
            may_keep_start=may_keep_start,
            observe=observe,
            rows_to_score=self.rows_to_score,
        )

    def require_size(self, tree: NeuralTree) -> None:
        """End the trial before it trains a model that could not be picked."""
        size = count_parameters(tree)
        if self.max_params is not None and size > self.max_params:
            raise TooLargeError(f"It has {size:,} parameters, and --max-params is {self.max_params:,}.")


@dataclass(frozen=True)
class Fit:
    tree: NeuralTree
    metrics: dict[str, float] = field(default_factory=dict)
    artifacts: dict[str, Any] = field(default_factory=dict)
    """JSON documents by file name, logged to the trial's run."""


class Learner(ABC, Generic[ConfigT]):
    """Draws on torch's global generator, which the caller has seeded."""

    explainer: ClassVar[type[Explainer[Any]] | None] = None

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        self.config = config
        self.problem = problem

    def scaling(self) -> Scaling:
        """Return the unfitted encoder and targets' scale."""
        return Scaling(self.encoder(), self.problem)

    @abstractmethod
    def encoder(self) -> Encoder:
        """The unfitted step from the dataset's rows to this family's inputs."""

    @abstractmethod
    def build(self, structure: dict[str, Any]) -> NeuralTree:
        """An untrained tree that fits the weights of one whose `structure()` this is."""

    @abstractmethod
    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        """Train a tree on encoded rows."""
