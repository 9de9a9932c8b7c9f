"""What a refit takes over from the trial that it repeats. Imports no torch."""

from dataclasses import dataclass
from typing import Any

from treetune.models.training.targets.way_back import WayBack


@dataclass(frozen=True)
class Precedent:
    """What a trial's folds found, for a training that has no validation rows to go by.

    Args:
        structures: The `structure()` of each fold's tree.
        epochs: How many passes over the rows their best weights took, on average.
        importance: The columns' importance to the first fold's model, on rows that it did not train on.
        ways_back: On a log or quantile scale, how each fold's model turns its scores into answers.
    """

    structures: tuple[dict[str, Any], ...]
    epochs: float
    importance: dict[str, Any] | None = None
    ways_back: tuple[WayBack, ...] = ()
