"""What every pick must stay within, and what to tell the user when no trial does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from treetune.models.base.family import READABLE
from treetune.search.job.records import TrialRecord
from treetune.search.job.spec import JobSpec

NO_READABLE_TREE = "No readable tree"


@dataclass(frozen=True)
class Limits:
    params: float = math.inf
    latency_ms: float = math.inf
    seconds_per_row: float = math.inf
    """On an ensemble alone, so that the test rows are scored in time."""
    one_model: bool = False
    """Whether even the best pick may not be an ensemble."""

    @staticmethod
    def of(spec: JobSpec) -> "Limits":
        return Limits(spec.max_params or math.inf, spec.max_latency_ms or math.inf, one_model=spec.readable)

    def constraints(self, params: float, latency_ms: float) -> dict[str, float]:
        """The share by which each limit is exceeded, as Optuna takes them: 0 or less is within it."""
        return {"params": params / self.params - 1, "latency_ms": latency_ms / self.latency_ms - 1}

    def excess(self, record: TrialRecord) -> float:
        """0 for a trial within the limits."""
        return sum(max(share, 0) for share in self.constraints(record.params, record.latency_ms).values())

    def shortfall(self, complete: Sequence[TrialRecord], job: str = "", none: str = "No trial") -> str | None:
        """None if some trial is within the limits, or if there are no trials."""
        nearest = min(complete, key=lambda record: (self.excess(record), record.rank), default=None)
        if nearest is None or not self.excess(nearest):
            return None
        missed = []
        if nearest.params > self.params:
            missed.append((f"--max-params {self.params:,.0f}", f"has {nearest.params:,} parameters"))
        if nearest.latency_ms > self.latency_ms:
            missed.append((f"--max-latency-ms {self.latency_ms:g}", f"takes {nearest.latency_ms:.3g} ms a row"))
        flags, costs = (" and ".join(parts) for parts in zip(*missed, strict=True))
        return (
            f"{none} is within {flags}. The nearest is trial {nearest.number} ({nearest.family}), which {costs}. "
            f"Raise the limit{f', or use that trial as it is: {job}:{nearest.number}' if job else ''}."
        )

    def readable_shortfall(self, complete: Sequence[TrialRecord], job: str = "") -> str:
        """Why a search that tried for a readable pick has none."""
        too_dear = self.shortfall([record for record in complete if is_readable(record)], job, NO_READABLE_TREE)
        return too_dear or f"{NO_READABLE_TREE} was finished, so that pick is missing. --readable searches for one."


def is_readable(record: TrialRecord) -> bool:
    return bool(record.config.get(READABLE))
