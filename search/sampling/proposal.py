"""A config that is to be tried."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution

from treetune.models.base.family import READABLE
from treetune.models.settings.config import TrainingConfig


@dataclass(frozen=True)
class Proposal:
    family: str
    config: TrainingConfig
    params: dict[str, Any]
    """By "family.parameter", as are the distributions."""
    distributions: dict[str, BaseDistribution]
    time_factor: float = field(default=1.0, compare=False)
    """Its time, as a multiple of an ordinary trial's."""

    @property
    def kind(self) -> str:
        return kind_of(self.family, asdict(self.config))


def kind_of(family: str, config: Mapping[str, Any]) -> str:
    """A family's readable form has a space and a history of its own."""
    return f"{family}.{READABLE}" if config.get(READABLE) else family
