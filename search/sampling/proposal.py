"""A config that is to be tried."""

from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution

from treetune.models.base.family import Family
from treetune.models.settings.config import TrainingConfig


@dataclass(frozen=True)
class Proposal:
    """The sampler's answer to "what next".

    Args:
        family: Whose config it is.
        config: What the trial trains.
        params: The drawn values as Optuna records them, by "family.parameter".
        distributions: The ranges that they were drawn from, by the same names.
        time_factor: Its time, as a multiple of an ordinary trial's.
        is_starter: Whether the config is one of its family's starters.
    """

    family: Family[Any]
    config: TrainingConfig
    params: dict[str, Any]
    distributions: dict[str, BaseDistribution]
    time_factor: float = field(default=1.0, compare=False)
    is_starter: bool = field(default=False, compare=False)
