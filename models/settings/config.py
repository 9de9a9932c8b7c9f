"""Settings that every family has, and checks for the settings of any."""

from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.settings.space import Choice, Float, Int, Params, Space

Decay = Literal["cosine", "constant", "step"]
OptimizerName = Literal["adamw", "soap"]
Augmentation = Literal["none", "shift", "shift_flip"]
NumberEmbedding = Literal["none", "periodic", "bins"]
NumberScale = Literal["robust", "rank"]

_BATCH_SIZES = {32: 400, 64: 1_200, 128: 3_000, 256: 12_000, 384: 50_000}  # each for tables below so many rows
_LARGEST_BATCH_SIZE = 512
_EXACT_COLUMNS = 200  # with more, matching each cell to its common values would take a trial's whole time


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
class EmbeddingConfig(TrainingConfig):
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


def likely_augmentation(problem: Problem) -> Augmentation:
    """Guess the augmentation that suits the images.

    Colour images are mostly photos, which may be mirrored. Grey ones are often writing, which may not.
    """
    return "shift_flip" if problem.image_shape and problem.image_shape[0] == 3 else "shift"


def embedding_space(problem: Problem) -> Space:
    """Return the default ranges of an `EmbeddingConfig`'s own fields."""
    return {
        "numbers": Choice(get_args(NumberScale)),
        "exact_values": Choice((False, True) if len(problem.features) <= _EXACT_COLUMNS else (False,)),
        "embedding": Choice(get_args(NumberEmbedding)),
        "frequency": Float(0.1, 8.0, log=True, when={"embedding": ("periodic",)}),
        "n_bins": Choice((8, 16, 32, 48), when={"embedding": ("bins",)}),
    }


def training_space(problem: Problem) -> Space:
    """Return the default ranges of the training loop's settings, for dense or convolutional layers."""
    if problem.image_shape:
        return {
            "learning_rate": Float(1e-3, 2e-2, log=True),
            "weight_decay": Float(1e-3, 1.0, log=True),
            "epochs": Int(20, 400, log=True),
        }
    usual = _table_batch_size(problem)
    return {
        "optimizer": Choice(("soap",)),
        "batch_size": Choice((usual // 2, usual, usual * 2)),
        "learning_rate": Float(3e-3, 5e-2, log=True),
        "weight_decay": Float(1e-2, 1.0, log=True),
        "epochs": Int(4, 120, log=True),
    }


def table_training(problem: Problem) -> Params:
    """Return a start that suits dense layers on most tables."""
    return {"batch_size": _table_batch_size(problem), "learning_rate": 0.02, "weight_decay": 0.1, "epochs": 15}


def _table_batch_size(problem: Problem) -> int:
    for size, row_limit in _BATCH_SIZES.items():
        if problem.n_rows < row_limit:
            return size
    return _LARGEST_BATCH_SIZE


def require_positive(config: object, *names: str) -> None:
    """Raise an `InputError` unless each of the named fields is positive and finite."""
    for name in names:
        if not 0 < getattr(config, name) < float("inf"):
            raise InputError(f"{name} must be positive, not {getattr(config, name)}.")


def require_within(config: object, low: float, high: float, *names: str) -> None:
    """Raise an `InputError` unless each of the named fields is from `low` to `high`, both included."""
    for name in names:
        if not low <= getattr(config, name) <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {getattr(config, name)}.")
