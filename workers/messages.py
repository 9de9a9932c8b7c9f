"""What the coordinator and a trial tell each other."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.models.saved import SavedMember
from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline

CurvePoint = tuple[float, float, float]
"""Progress from 0 to 1, training loss and validation loss."""


@dataclass(frozen=True)
class TrialOrder:
    number: int
    family: str
    """Its name in the registry."""
    config: TrainingConfig
    metric: str
    seed: int
    seconds: float = float("inf")
    """Counted from the moment that a worker starts the trial."""
    deadline: Deadline = field(default_factory=Deadline)
    max_params: int | None = None
    least_seconds: float = 1.0
    """A trial that starts late still trains this long, so that every search ends with a model."""
    n_test_rows: int = 0
    """Only their number: the trial leaves time for them to be predicted, should it be picked."""
    gpus: float = 0.0
    """The share of a GPU that Ray reserves for the trial, and for each job that it maps."""


@dataclass(frozen=True)
class Rung:
    """A trial's standing at a point where all trials are compared, and may be pruned."""

    step: int
    error: float
    params: int
    curve: tuple[CurvePoint, ...]
    artifacts: dict[str, Any] = field(default_factory=dict)
    latency_ms: float = 0.0


@dataclass(frozen=True)
class TrialResult:
    members: tuple[SavedMember, ...]
    """One model for each fold. Latency, curve, metrics and artifacts are those of the first."""
    predictions: NDArray[np.float64]
    """For `Dataset.validation_targets`, each by the model that did not train on that row."""
    scores: dict[str, float]
    fold_sizes: tuple[tuple[int, int], ...]
    """Parameters and leaves."""
    frozen_params: dict[str, int]
    """Of the backbone that the folds share, by its key. `fold_sizes` leaves them out."""
    latency_ms: float
    seconds_per_row: float
    curve: tuple[CurvePoint, ...]
    metrics: dict[str, float]
    artifacts: dict[str, Any]


@dataclass(frozen=True)
class TrialFailure:
    reason: str

    @staticmethod
    def of(error: Exception) -> "TrialFailure":
        return TrialFailure(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Report:
    news: Rung | TrialResult | TrialFailure = field(repr=False)  # Tune formats every result for its debug log
    seconds: float
    """Since the worker started the trial."""
    worker: str = ""
    """As host:pid."""

    @property
    def is_final(self) -> bool:
        return not isinstance(self.news, Rung)
