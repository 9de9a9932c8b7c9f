"""The readable tree's settings."""

from dataclasses import dataclass, field
from typing import Literal

from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import TrainingConfig

MOST_LEAVES = 1024
MOST_SEARCHED_PENALTY = 8.0


@dataclass(frozen=True, kw_only=True)
class ReadableConfig(TrainingConfig):
    """The limits on a readable tree, and how it is found.

    `epochs` and the rest of `TrainingConfig` are those of each round's relaxation.
    """

    readable: bool = field(default=True, init=False)
    """Tells a stored config from a soft ANT's."""

    max_leaves: int = 32
    """A search raises it for many classes, unless the user has set it."""
    splits: Literal["auto", "plain", "and", "oblique"] = "auto"
    """One test, also tests joined by "and", or also weighted sums. With "auto", cross-validation chooses."""
    split_features: int = 3
    """The most conditions or terms in a split."""
    leaves: Literal["auto", "constant", "linear"] = "auto"
    leaf_features: int = 8
    """The most terms in each formula of a linear leaf."""
    min_leaf_rows: int = 5
    """The fewest real training rows that a split may leave on one side."""

    teacher_rows: int = 16_000
    """A smaller table is filled up to this many rows with made-up ones, which a soft network labels."""
    penalty: float = 2.0
    """The log-likelihood that each term must gain, summed over the training rows."""
    shrinkage: float = 3.0
    """How many rows' worth of its parent's answer a leaf starts with."""
    sharpness: float = 8.0
    """Of a relaxed split at first, in logits to one standard deviation of its rows."""
    rounds: int = 30
    """Of growth, relaxation and pruning. With less time than they take, there are fewer."""
    epochs: int = 10
    learning_rate: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "leaf_features", "min_leaf_rows", "shrinkage", "sharpness", "rounds")
        require_within(self, 2, MOST_LEAVES, "max_leaves")
        require_within(self, 1, 3, "split_features")
        require_within(self, 0, 1000, "penalty")
        require_within(self, 0, 10**6, "teacher_rows")
