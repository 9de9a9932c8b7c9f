"""A moment by which work must end."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """A moment by which work must end. The default never comes."""

    at: float = math.inf
    """Wall-clock time, so that it means the same in another process."""

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, or 0 once it has passed."""
        return max(self.at - time.time(), 0.0)

    def share(self, fraction: float) -> "Deadline":
        """Return the moment when `fraction` of the time left is used."""
        return self.within(self.seconds_left * fraction)

    def within(self, seconds: float) -> "Deadline":
        """Return the moment `seconds` from now, or this deadline if it comes first."""
        return Deadline(min(self.at, time.time() + seconds))
