"""Which trials are not worth finishing."""

import statistics
from collections import defaultdict

from treetune.workers.messages import Rung

_LEAST_RIVALS = 2
_MARGIN = 1.01
_MUCH_LARGER = 2


class Pruner:
    """Compares a trial with its own family's earlier ones, since families learn at different speeds."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int], list[Rung]] = defaultdict(list)

    def add(self, family: str, rung: Rung) -> None:
        self._seen[family, rung.step].append(rung)

    def is_weak(self, family: str, rung: Rung) -> bool:
        """Behind the median, and not only for being small: some better rival is of about its size or less."""
        rivals = self._seen[family, rung.step]
        if len(rivals) < _LEAST_RIVALS or rung.error <= _MARGIN * statistics.median(r.error for r in rivals):
            return False
        return any(r.error < rung.error and r.params <= _MUCH_LARGER * rung.params for r in rivals)
