"""The settings that families' configs are built on."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from treetune.inputs.problem import Problem
from treetune.models.settings.checks import require_positive, require_within

Decay = Literal["cosine", "constant", "step"]
OptimizerName = Literal["adamw", "soap", "muon"]
Augmentation = Literal["none", "shift", "shift_flip"]
NumberEmbedding = Literal["none", "periodic", "bins"]
NumberScale = Literal["robust", "rank"]
TargetMeans = Literal["none", "many", "all"]
TargetScale = Literal["linear", "log", "quantile"]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The settings of the training loop, which every family's config extends."""

    epochs: int = 100
    """The most passes over the data. With less time than that takes, the schedule is run faster."""
    batch_size: int = 256
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    optimizer: OptimizerName = "adamw"
    decay: Decay = "cosine"
    """`step` divides the rate by ten every 50 epochs."""

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "learning_rate")
        require_within(self, 0, 100, "weight_decay")


ConfigT = TypeVar("ConfigT", bound=TrainingConfig)


@dataclass(frozen=True, kw_only=True)
class SeededConfig(TrainingConfig):
    """The settings of a family whose models of a table can train as one batched model."""

    seeds: int = 1
    """How many models each fold trains together, of which it keeps the one with the least validation loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 1, 64, "seeds")


@dataclass(frozen=True, kw_only=True)
class TargetConfig(TrainingConfig):
    """The settings of a family that can be trained on a transformed target."""

    target_scale: TargetScale = "linear"
    """What a regression is trained on: the target, its logarithm, or its rank as a normal score."""


def target_scale_of(config: TrainingConfig) -> TargetScale:
    """Return the scale that a model of any family is trained on."""
    return config.target_scale if isinstance(config, TargetConfig) else "linear"


@dataclass(frozen=True, kw_only=True)
class DerivingConfig(TargetConfig):
    """The columns that a model of a table derives from the table's own, fitted on its own training rows."""

    word_score: bool = False
    """A ridge regression of the target on all words and categories, where the table has words."""
    word_flags: int = 0
    """How many words get a column that says whether a row has them."""
    target_means: TargetMeans = "none"
    """Which categories get their mean target and their count: those of many values, or all."""
    crosses: int = 0
    """How many combinations of categories get their mean target."""
    group_numbers: int = 0
    """How many numbers are also given relative to their mean within a category."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 0, 2000, "word_flags")
        require_within(self, 0, 64, "crosses", "group_numbers")


@dataclass(frozen=True, kw_only=True)
class EmbeddingConfig(DerivingConfig):
    """The settings of a family that puts dense layers on a table."""

    numbers: NumberScale = "robust"
    embedding: NumberEmbedding = "none"
    frequency: float = 0.3
    """The spread of the periodic embedding's first frequencies."""
    n_bins: int = 16
    exact_values: bool = False
    """Also learn a vector for each common value of a number, as for a category."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "frequency")
        require_within(self, 1, 256, "n_bins")


@dataclass(frozen=True, kw_only=True)
class ImageConfig(TrainingConfig):
    """The settings of a family that trains convolutions from scratch."""

    augment: Augmentation = "none"
    max_side: int = 64
    """Larger images are shrunk until their longer side is this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "max_side")

    def input_shape(self, problem: Problem) -> tuple[int, int, int]:
        """Return the channels, height and width of the images once they are shrunk to `max_side`."""
        if problem.image_shape is None:
            raise ValueError("A table has no image shape.")
        channels, height, width = problem.image_shape
        scale = min(1.0, self.max_side / max(height, width))
        return channels, max(1, round(height * scale)), max(1, round(width * scale))
