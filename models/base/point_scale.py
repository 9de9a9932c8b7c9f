"""The scale on which a lender reads log-odds as a score."""

import math
from dataclasses import dataclass
from typing import Self

from treetune.inputs.errors import InputError

_LARGEST = 1e9  # sums of whole points stay exact in float64


@dataclass(frozen=True)
class PointScale:
    """A score that is `base_score` at odds of `base_odds` to 1, and `points_to_double` more at twice those odds.

    Args:
        base_score: The score at the base odds.
        points_to_double: How many points double the odds.
        base_odds: Those of the favoured class against the other one.
        favour: The label of the class that a higher score favours. By default, the likelier one of an average row.

    Raises:
        InputError: A number is out of range.
    """

    base_score: float = 600
    points_to_double: float = 20
    base_odds: float = 50
    favour: str | None = None

    def __post_init__(self) -> None:
        if not abs(self.base_score) <= _LARGEST:
            raise InputError(f"--base-score must be a number within ±{_LARGEST:,.0f}, unlike {self.base_score:g}.")
        if not 1 <= self.points_to_double <= _LARGEST:
            raise InputError(
                f"--points-to-double must be from 1 to {_LARGEST:,.0f}, unlike {self.points_to_double:g}. "
                "To turn the scale round, name the other class with --favour."
            )
        if not 1 / _LARGEST <= self.base_odds <= _LARGEST:
            raise InputError(
                f"--base-odds must be a positive number, such as 50 for odds of 50 to 1, unlike {self.base_odds:g}."
            )

    @classmethod
    def asked_for(
        cls, base_score: float | None, points_to_double: float | None, base_odds: float | None, favour: object
    ) -> Self | None:
        """Return the scale of a user's options, with defaults for those that are None, or None if all are."""
        if all(option is None for option in (base_score, points_to_double, base_odds, favour)):
            return None
        return cls(
            cls.base_score if base_score is None else base_score,
            cls.points_to_double if points_to_double is None else points_to_double,
            cls.base_odds if base_odds is None else base_odds,
            None if favour is None else str(favour),
        )

    @property
    def factor(self) -> float:
        """The points for one unit of log-odds."""
        return self.points_to_double / math.log(2)

    def score(self, log_odds: float) -> float:
        """Return the score at these log-odds of the favoured class."""
        return self.base_score + self.factor * (log_odds - math.log(self.base_odds))

    def log_odds(self, score: float) -> float:
        """Return the log-odds of the favoured class at this score."""
        return math.log(self.base_odds) + (score - self.base_score) / self.factor

    def probability(self, score: float) -> float:
        """Return the probability of the favoured class at this score."""
        return (1 + math.tanh(self.log_odds(score) / 2)) / 2
