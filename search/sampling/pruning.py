"""Which trials are not worth finishing."""

import statistics
from collections import defaultdict

from treetune.search.planning.limits import Limits
from treetune.workers.messages import Rung

_LEAST_RIVALS = 2
_MARGIN = 1.05  # a trial that is a little behind may still help an ensemble
_MUCH_LARGER = 1.5
_MUCH_SLOWER = 1.25  # more than two measurements of one model differ by


class Pruner:
    """The judge of a trial at a rung, against the earlier ones of its family, since families learn at different speeds.

    Args:
        limits: What every pick must stay within.
        by_latency: Whether a fast trial is spared. Latency is measured, so a search that must repeat exactly goes by
            size alone.
    """

    def __init__(self, limits: Limits | None = None, by_latency: bool = True) -> None:
        self._limits = limits or Limits()
        self._by_latency = by_latency
        self._seen: dict[tuple[str, int], list[Rung]] = defaultdict(list)

    def add(self, family: str, rung: Rung) -> None:
        """Keep a trial's standing, to compare later trials with."""
        self._seen[family, rung.step].append(rung)

    def is_weak(self, family: str, rung: Rung) -> bool:
        """Say whether a trial is behind the median, and on neither front.

        It is on neither if some better rival is about as small, and some better rival about as fast.
        """
        rivals = self._seen[family, rung.step]
        if len(rivals) < _LEAST_RIVALS:
            return False
        if rung.error <= _MARGIN * statistics.median(rival.error for rival in rivals):
            return False
        better = [rival for rival in rivals if rival.error < rung.error]
        if self._may_be_picked(rung):
            better = [rival for rival in better if self._may_be_picked(rival)]
        as_small = any(rival.params <= _MUCH_LARGER * rung.params for rival in better)
        as_fast = any(rival.latency_ms <= _MUCH_SLOWER * rung.latency_ms for rival in better)
        return as_small and (as_fast or not self._by_latency)

    def _may_be_picked(self, rung: Rung) -> bool:
        return max(self._limits.constraints(rung.params, rung.latency_ms).values()) <= 0
