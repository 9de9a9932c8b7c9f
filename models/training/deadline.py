"""A moment by which work must end."""

import math
import time
from dataclasses import dataclass, field, replace


@dataclass
class _Haste:
    """What a deadline and all that are made from it have in common: whether one of them cut work short."""

    was_felt: bool = False


@dataclass(frozen=True)
class Deadline:
    """A moment by which work must end. The default never comes."""

    at: float = math.inf
    """Wall-clock time, so that it means the same in another process."""
    _haste: _Haste = field(default_factory=_Haste, compare=False, repr=False)

    @property
    def has_cut_work_short(self) -> bool:
        """Whether work in this process did less than its settings ask, to meet this deadline or a share of it."""
        return self._haste.was_felt

    def note_work_cut_short(self) -> None:
        """Record that work did less than its settings ask, to meet this deadline."""
        self._haste.was_felt = True

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, or 0 once it has passed."""
        return max(self.at - time.time(), 0.0)

    def share(self, fraction: float) -> "Deadline":
        """Return the moment when `fraction` of the time left is used."""
        return self.within(self.seconds_left * fraction)

    def within(self, seconds: float) -> "Deadline":
        """Return the moment `seconds` from now, or this deadline if it comes first."""
        return replace(self, at=min(self.at, time.time() + seconds))
