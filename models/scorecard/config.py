"""The scorecard's settings."""

import math
from dataclasses import dataclass, field

from treetune.models.settings.checks import require_within
from treetune.models.settings.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class ScorecardConfig(TrainingConfig):
    """The caps on a scorecard, and how it is found. It is fitted by Newton's method, and ignores `TrainingConfig`."""

    scorecard: bool = field(default=True, init=False)
    """Tells a stored config from a soft DNDT's."""

    max_terms: int = 64
    max_pairs: int = 32
    """How many of the terms may have two columns."""
    max_cuts: int = 63
    """For each column of each term. Categories form at most one group more."""
    size_price: float = 0.015
    """The share by which a card of twice as many cells must lower the validation error."""

    smoothing: float = 1.0
    """How much smoother the teacher is than empirical Bayes would make it."""
    jumps: float = 0.5
    """The share of a column's prior variance that moves to where its term is steep."""
    column_bins: int = 128
    """The teacher's bins of a number, among whose edges the cuts are chosen."""
    pair_bins: int = 24
    """The same for each column of a pair."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 1, 1000, "max_terms", "max_cuts")
        require_within(self, 0, 1000, "max_pairs")
        require_within(self, 0, 0.5, "size_price")
        require_within(self, 0.1, 10, "smoothing")
        require_within(self, 0, 0.95, "jumps")
        require_within(self, 2, 512, "column_bins")
        require_within(self, 2, 64, "pair_bins")

    def priced_error(self, error: float, cells: int) -> float:
        """Return an error with the charge for a card's size, by which cards are compared."""
        return float(error * cells ** math.log2(1 + self.size_price))
