"""The trials that no other beats in both error and cost."""

from collections.abc import Sequence
from typing import Literal

from treetune.search.job.records import TrialRecord

Cost = Literal["params", "latency_ms"]
COSTS: tuple[Cost, ...] = ("params", "latency_ms")


def pareto_front(records: Sequence[TrialRecord], cost: Cost) -> list[TrialRecord]:
    """Return the front of the complete trials: the cheapest first, and each one after it dearer and better."""
    complete = (record for record in records if record.state == "complete")
    front: list[TrialRecord] = []
    for record in sorted(complete, key=lambda record: (getattr(record, cost), record.rank, record.number)):
        if not front or record.rank[0] < front[-1].rank[0]:
            front.append(record)
    return front
