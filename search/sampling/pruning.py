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
    """Compares a trial with the earlier ones of its own kind, since families learn at different speeds."""

    def __init__(self, limits: Limits | None = None, by_latency: bool = True) -> None:
        """Latency is measured, so a search that must repeat exactly goes by size alone."""
        self._limits, self._by_latency = limits or Limits(), by_latency
        self._seen: dict[tuple[str, int], list[Rung]] = defaultdict(list)

    def add(self, kind: str, rung: Rung) -> None:
        self._seen[kind, rung.step].append(rung)

    def is_weak(self, kind: str, rung: Rung) -> bool:
        """Behind the median, and on neither front: some better rival is about as small, and some about as fast."""
        rivals = self._seen[kind, rung.step]
        if len(rivals) < _LEAST_RIVALS or rung.error <= _MARGIN * statistics.median(r.error for r in rivals):
            return False
        better = [rival for rival in rivals if rival.error < rung.error]
        if self._may_be_picked(rung):
            better = [rival for rival in better if self._may_be_picked(rival)]
        as_small = any(rival.params <= _MUCH_LARGER * rung.params for rival in better)
        as_fast = any(rival.latency_ms <= _MUCH_SLOWER * rung.latency_ms for rival in better)
        return as_small and (as_fast or not self._by_latency)

    def _may_be_picked(self, rung: Rung) -> bool:
        return max(self._limits.constraints(rung.params, rung.latency_ms).values()) <= 0
