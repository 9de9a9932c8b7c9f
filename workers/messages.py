"""What the coordinator and a trial tell each other."""

from dataclasses import dataclass, field
from typing import Any

from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.base.precedent import Precedent
from treetune.models.metrics import Metric
from treetune.models.saved import SavedMember
from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.workers.predictions import Predictions

CurvePoint = tuple[float, float, float]
"""Progress from 0 to 1, training loss and validation loss."""
BEST_EPOCHS = "best_epochs"
CUT_SHORT = "cut_short"
"""Among a trial's metrics, only if the clock ended its training."""
FIRST_FOLD_ERROR = "first_fold_error"
"""Among a trial's metrics: the error that its heat is compared by."""
SHORT_RUN_SHARE = 0.25
"""Of the training rows, for a heat on data without folds."""


@dataclass(frozen=True)
class TrialOrder:
    """All that a worker needs to run one trial, but for the data.

    Args:
        number: The trial's number in its job.
        family: Its family's name in the registry.
        config: What to train.
        metric: What judges it, or its name.
        seed: Fixes the weights' start and the order of the rows.
        seconds: Its time, counted from the moment that a worker starts it.
        deadline: When it must be over, however late it starts.
        max_params: The largest model that it may train.
        least_seconds: A trial that starts late still trains this long, so that every search ends with a model.
        n_test_rows: Only their number: the trial leaves time for them to be predicted, should it be picked.
        gpus: The share of a GPU that Ray reserves for the trial, and for each job that it maps.
        is_heat: Whether to pause after the first fold or, on data without folds, to make a short run.
        earlier: What its heat left, for a trial that goes on.
        precedent: What its folds found, for a complete trial that is to be trained once more on all rows.
        structure: That of a stored model whose shape it is to keep.
    """

    number: int
    family: str
    config: TrainingConfig
    metric: str | Metric
    seed: int
    seconds: float = float("inf")
    deadline: Deadline = field(default_factory=Deadline)
    max_params: int | None = None
    least_seconds: float = 1.0
    n_test_rows: int = 0
    gpus: float = 0.0
    is_heat: bool = False
    earlier: "Heat | None" = field(default=None, repr=False)
    precedent: Precedent | None = field(default=None, repr=False)
    structure: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Rung:
    """A trial's standing at a point where all trials are compared, and may be pruned.

    Args:
        step: Which rung, from 0.
        error: The validation error so far.
        params: The size of the model so far.
        curve: The learning curve so far.
        artifacts: What is to be logged even if the trial is pruned, by file name.
        latency_ms: The CPU time to answer one row.
    """

    step: int
    error: float
    params: int
    curve: tuple[CurvePoint, ...]
    artifacts: dict[str, Any] = field(default_factory=dict)
    latency_ms: float = 0.0


@dataclass(frozen=True)
class Heat:
    """A paused trial, with all that any worker needs to go on with it.

    Args:
        standing: Its error on the first fold, its size, its curve and its documents.
        predictions: For that fold's validation rows.
        member: That fold's model, not yet measured for its explanation. A short run's is of no further use.
        metrics: The figures of that model's training.
        notes: What its learner has to say of it.
        trained_seconds: How long that training took.
    """

    standing: Rung
    predictions: Predictions
    member: SavedMember | None
    metrics: dict[str, float]
    notes: tuple[str, ...] = ()
    trained_seconds: float = 0.0


@dataclass(frozen=True)
class Refit:
    """The model that a trial fitted on all rows, with its number of parameters and of leaves."""

    member: SavedMember
    size: tuple[int, int]
    latency_ms: float = 0.0


@dataclass(frozen=True)
class TrialResult:
    """A complete trial's models and figures.

    Args:
        members: One model for each fold.
        predictions: For `Dataset.validation_targets`, each by the model that did not train on that row.
        scores: Each metric's value for those predictions, by name.
        fold_sizes: Each model's parameters and leaves.
        frozen_params: The size of the backbone that the folds share, by its key. `fold_sizes` leaves it out.
        latency_ms: The CPU time that the first model takes to answer one row.
        seconds_per_row: The time that all the models together take for each row of a batch, on a CPU.
        curve: The first model's learning curve.
        metrics: Further figures to log. Those of the training are the first model's.
        artifacts: The first model's files to log, by name.
        refit: The model that stands for the trial as a pick, if it is not the first fold's.
        notes: What its learner has to say of that model.
        decision: How its probabilities become a label, as chosen on `predictions`.
    """

    members: tuple[SavedMember, ...]
    predictions: Predictions
    scores: dict[str, float]
    fold_sizes: tuple[tuple[int, int], ...]
    frozen_params: dict[str, int]
    latency_ms: float
    seconds_per_row: float
    curve: tuple[CurvePoint, ...]
    metrics: dict[str, float]
    artifacts: dict[str, Any]
    refit: Refit | None = None
    notes: tuple[str, ...] = ()
    decision: Decision = LIKELIEST


@dataclass(frozen=True)
class TrialFailure:
    """Why a trial has no model."""

    reason: str

    @staticmethod
    def of(error: Exception) -> "TrialFailure":
        """Describe an error that a trial raised."""
        return TrialFailure(f"{type(error).__name__}: {error}")


Outcome = TrialResult | Heat | Refit | TrialFailure
"""How a worker's part in a trial ends."""


@dataclass(frozen=True)
class Report:
    """One message from a running trial.

    Args:
        news: A rung that it has reached, or how it ended.
        seconds: Since the worker started the trial.
        worker: Which worker, as host:pid.
    """

    news: Rung | Outcome
    seconds: float
    worker: str = ""

    @property
    def is_final(self) -> bool:
        """Whether the worker is free after this report."""
        return not isinstance(self.news, Rung)
