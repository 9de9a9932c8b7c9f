"""The half of a family that builds and trains modules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer
from treetune.models.base.precedent import Precedent
from treetune.models.base.workbook import WorkbookWriter
from treetune.models.settings.config import ConfigT, TrainingConfig, target_scale_of
from treetune.models.sql.writer import SqlWriter
from treetune.models.training.deadline import Deadline
from treetune.models.training.encoder import Encoder
from treetune.models.training.loop import Checkpoint, train
from treetune.models.training.neural_tree import NeuralTree, count_parameters
from treetune.models.training.rows import TrainingData
from treetune.models.training.scaling import Scaling

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")
TreeT = TypeVar("TreeT", bound=NeuralTree)


class TooLargeError(Exception):
    """The model has more parameters than the job allows."""


class Mapper(Protocol):
    """A way to run `work(data, job)` for each job, here or on other workers, that returns the results in order."""

    def __call__(self, work: Callable[[TrainingData, JobT], ResultT], jobs: Sequence[JobT]) -> list[ResultT]: ...


@dataclass(frozen=True)
class SerialMapper:
    """A `Mapper` that runs one job after another, in this process."""

    data: TrainingData

    def __call__(self, work: Callable[[TrainingData, JobT], ResultT], jobs: Sequence[JobT]) -> list[ResultT]:
        return [work(self.data, job) for job in jobs]


@dataclass(frozen=True)
class FitContext:
    """What a trial gives a learner beside the rows.

    Args:
        map: Runs several jobs on the trial's rows, perhaps on other workers.
        deadline: When training and scoring must be over.
        observe: To be called as the whole tree trains. It draws the learning curve, and may end a weak trial.
        max_params: The most parameters that a pick may have.
        rows_to_score: How many rows the model must still predict, after its training and before the deadline.
        artifacts: As `Fit.artifacts`, for what is known early and should be logged even if the trial is then pruned.
        backbone_weights: Those of the frozen backbone's whole network, for a config that tunes its last stages.
        training_images: Returns the uint8 pictures behind the training rows of these indices.
        image_numbers: For each training row, the image that it shows. Its first row shows that image as it is.
        image_names: Returns what the user calls the images of these numbers.
        origins: Where weights repeat rows, and all folds are fitted at once: the table's row that each training row
            is a copy of, for each fold and then for all rows.
    """

    map: Mapper
    deadline: Deadline = field(default_factory=Deadline)
    observe: Callable[[NeuralTree, Checkpoint], None] = lambda tree, checkpoint: None
    max_params: int | None = None
    rows_to_score: int = 0
    artifacts: dict[str, Any] = field(default_factory=dict)
    backbone_weights: bytes | None = None
    training_images: Callable[[Tensor], Tensor] = lambda rows: torch.empty(0)
    origins: Sequence[Tensor] = ()
    image_numbers: Tensor | None = None
    image_names: Callable[[Sequence[int]], list[str]] = lambda numbers: [f"image {number}" for number in numbers]

    def train(
        self, tree: NeuralTree, data: TrainingData, config: TrainingConfig, may_keep_start: bool = False
    ) -> float:
        """Run the tree's last training, which is observed and over in time for its scoring.

        It takes the arguments of the loop's `train`, and returns the validation loss.
        """
        return train(
            tree,
            data,
            config,
            self.deadline,
            may_keep_start=may_keep_start,
            observe=partial(self.observe, tree),
            rows_to_score=self.rows_to_score,
        )

    def require_size(self, tree: NeuralTree) -> None:
        """End the trial before it trains a model that could not be picked."""
        size = count_parameters(tree)
        if self.max_params is not None and size > self.max_params:
            raise TooLargeError(f"It has {size:,} parameters, and --max-params is {self.max_params:,}.")


@dataclass(frozen=True)
class Fit:
    """A trained tree, with what is logged to its trial's run.

    Args:
        tree: The tree, with the weights that ship.
        metrics: The family's own figures, by name.
        artifacts: JSON documents by file name.
        notes: Sentences for whoever is offered this tree as a pick.
        curve: The learning curve, if it was not observed as the tree trained.
    """

    tree: NeuralTree
    metrics: dict[str, float] = field(default_factory=dict)
    artifacts: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curve: tuple[Checkpoint, ...] = ()


class Learner(ABC, Generic[ConfigT]):
    """The half of a family that builds and trains a tree of one config.

    It draws on torch's global generator, which the caller has seeded.
    """

    explainer: ClassVar[type[Explainer[Any]] | None] = None
    """The class that explains its models, if they can be explained."""
    sql_writer: ClassVar[type[SqlWriter[Any]] | None] = None
    """The class that writes its models as SQL, if they can be."""
    workbook_writer: ClassVar[type[WorkbookWriter[Any]] | None] = None
    """The class that lays its models out as a spreadsheet, if they are tables."""

    def __init__(self, config: ConfigT, problem: Problem) -> None:
        self.config = config
        self.problem = problem

    def scaling(self) -> Scaling:
        """Return the unfitted encoder and targets' scale."""
        return Scaling(self.encoder(), self.problem, target_scale_of(self.config))

    @abstractmethod
    def encoder(self) -> Encoder:
        """Return the unfitted step from the dataset's rows to this family's inputs."""

    @abstractmethod
    def build(self, structure: dict[str, Any]) -> NeuralTree:
        """Return an untrained tree that fits the weights of one whose `structure()` this is."""

    @abstractmethod
    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        """Train a tree on encoded rows."""

    def fit_like(self, structure: dict[str, Any], data: TrainingData, context: FitContext) -> Fit:
        """Train a tree of the same architecture as one whose `structure()` this is. Mostly the config says it all."""
        return self.fit(data, context)

    def refit(self, data: TrainingData, precedent: Precedent, context: FitContext) -> Fit:
        """Train a tree on all rows, for as long as the folds' trees gained. The validation rows are among them."""
        config = replace(self.config, epochs=max(1, math.ceil(precedent.epochs)))
        return type(self)(config, self.problem).fit(data, context)


@dataclass(frozen=True)
class Start(Generic[TreeT]):
    """A tree that is ready for its last training, with the rows and the settings of that."""

    tree: TreeT
    data: TrainingData
    config: TrainingConfig


class StagedLearner(Learner[ConfigT], Generic[ConfigT, TreeT]):
    """A learner that builds a tree, leaves it to the training loop, and then describes it.

    A trial may therefore start several folds, and train their trees as one batched model. Those trees must differ only
    in the values of their parameters and buffers.
    """

    @property
    def can_stack(self) -> bool:
        """Whether several folds may be started before any is trained."""
        return self.problem.input_kind == "table"

    @abstractmethod
    def start(self, data: TrainingData, context: FitContext) -> Start[TreeT]:
        """Do all that comes before the last training."""

    @abstractmethod
    def finish(self, start: Start[TreeT]) -> Fit:
        """Do all that comes after it."""

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        start = self.start(data, context)
        context.train(start.tree, start.data, start.config)
        return self.finish(start)
