"""What every pick must stay within, and what to tell the user when no trial does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from treetune.models.registry import family_picks
from treetune.search.job.records import TrialRecord
from treetune.search.job.spec import JobSpec


@dataclass(frozen=True)
class Limits:
    """Bounds on a pick's size and speed.

    Args:
        params: The most parameters.
        latency_ms: The longest time for one row.
        seconds_per_row: On an ensemble alone, so that the test rows are scored in time.
        one_model: Whether even the best pick may not be an ensemble.
    """

    params: float = math.inf
    latency_ms: float = math.inf
    seconds_per_row: float = math.inf
    one_model: bool = False

    @staticmethod
    def of(spec: JobSpec) -> "Limits":
        """Return the limits that the user set."""
        return Limits(spec.max_params or math.inf, spec.max_latency_ms or math.inf, one_model=bool(spec.only_pick))

    @property
    def are_none(self) -> bool:
        """Whether `best` may be any ensemble, as far as the user is concerned."""
        return math.isinf(self.params) and math.isinf(self.latency_ms) and not self.one_model

    def constraints(self, params: float, latency_ms: float) -> dict[str, float]:
        """Return the share by which each limit is exceeded, as Optuna takes them: 0 or less is within it."""
        return {"params": params / self.params - 1, "latency_ms": latency_ms / self.latency_ms - 1}

    def excess(self, record: TrialRecord) -> float:
        """Sum the shares by which a trial exceeds the limits, which is 0 for one within them."""
        return sum(max(share, 0) for share in self.constraints(record.params, record.latency_ms).values())

    def shortfall(self, complete: Sequence[TrialRecord], job: str = "", noun: str = "trial") -> str | None:
        """Tell the user that no trial is within the limits, and name the nearest.

        Args:
            complete: The trials that could be picked.
            job: The job's name, if the nearest trial can still be loaded by it.
            noun: What to call the trials.

        Returns:
            None if some trial is within the limits, or if there are no trials.
        """
        nearest = min(complete, key=lambda record: (self.excess(record), record.rank), default=None)
        if nearest is None or not self.excess(nearest):
            return None
        flags = []
        costs = []
        if nearest.params > self.params:
            flags.append(f"--max-params {self.params:,.0f}")
            costs.append(f"has {nearest.params:,} parameters")
        if nearest.latency_ms > self.latency_ms:
            flags.append(f"--max-latency-ms {self.latency_ms:g}")
            costs.append(f"takes {nearest.latency_ms:.3g} ms a row")
        alternative = f", or use that trial as it is: {job}:{nearest.number}" if job else ""
        return (
            f"No {noun} is within {' and '.join(flags)}. The nearest is trial {nearest.number} ({nearest.family}), "
            f"which {' and '.join(costs)}. Raise the limit{alternative}."
        )

    def why_pick_is_missing(self, pick: str, complete: Sequence[TrialRecord], job: str = "") -> str:
        """Say why a search that tried for a family's own pick has none."""
        noun = family_picks()[pick].noun
        beyond_limits = self.shortfall([record for record in complete if record.own_pick == pick], job, noun)
        return beyond_limits or f"No {noun} was finished, so that pick is missing. --{pick} searches for one."
