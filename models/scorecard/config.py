"""The scorecard's settings."""

import math
from dataclasses import dataclass, field

from treetune.models.settings.checks import require_within
from treetune.models.settings.config import TrainingConfig

_CELLS_OF_ANY_CARD = 100  # added to a card's size: one of 20 cells is hardly easier to check than one of 40


@dataclass(frozen=True, kw_only=True)
class ScorecardConfig(TrainingConfig):
    """The caps on a scorecard, and how it is found. It is fitted by Newton's method, and ignores `TrainingConfig`."""

    scorecard: bool = field(default=True, init=False)
    """Tells a stored config from a soft DNDT's."""

    max_terms: int = 80
    max_pairs: int = 48
    """How many of the terms may have two columns."""
    max_cuts: int = 63
    """For each column of each term. Categories form at most one group more."""
    size_price: float = 0.02
    """The share by which a card of twice the size must lower the validation error."""

    teachers: int = 8
    """The most smooth models whose mean the card imitates. They vary the next three settings."""
    smoothing: float = 1.05
    """How much smoother a teacher is than empirical Bayes would make it."""
    jumps: float = 0.6
    """The share of a column's prior variance that moves to where its term is steep."""
    pair_bins: int = 32
    """A teacher's bins of each column of a pair, among whose edges the cuts are chosen."""
    column_bins: int = 128
    """The same for a number in a term of its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 1, 1000, "max_terms", "max_cuts")
        require_within(self, 0, 1000, "max_pairs")
        require_within(self, 0, 0.5, "size_price")
        require_within(self, 1, 8, "teachers")
        require_within(self, 0.1, 10, "smoothing")
        require_within(self, 0, 0.95, "jumps")
        require_within(self, 2, 512, "column_bins")
        require_within(self, 2, 64, "pair_bins")


def priced_error(error: float, cells: int, size_price: float) -> float:
    """Return an error with the charge for a card's size, by which cards are compared."""
    return float(error * (cells + _CELLS_OF_ANY_CARD) ** math.log2(1 + size_price))
