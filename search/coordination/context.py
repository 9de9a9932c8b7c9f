"""What a coordinator is given: the job with its surroundings, and something that trains its trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.trials import Trials
from treetune.search.job.records import JobRecord
from treetune.search.planning.plan import Plan
from treetune.search.storage.job import Job
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.runs import JobRun


class Runner(Protocol):
    """What trains a job's trials."""

    @property
    def n_lanes(self) -> int:
        """How many trials it runs at once."""

    def run(self, trials: Trials, dataset: Dataset, plan: Plan, job: JobRecord, on_step: Callable[[], None]) -> None:
        """Train until `trials` has no more to begin and all have ended, or until `on_step` raises."""


@dataclass(frozen=True)
class JobContext:
    """What differs between a coordinator on this machine and one on a cluster's head.

    Args:
        job: The job, whose lease the coordinator holds.
        folder: Where its data, trials and picks are on this machine.
        clock_start: When the job would have started, had it never waited in a queue or lain interrupted.
        is_orphaned: Says whether the command that the coordinator works for is gone.
        archive_trial: Where `folder` is not durable: copies a trial's files to a place that is.
        on_trials_over: Called once the job needs no more workers.
        mlflow_patience: The seconds to wait, at the end, for an MLflow that is down. By default it follows the budget.
    """

    job: Job
    folder: JobFolder
    clock_start: float
    is_orphaned: Callable[[], bool] = lambda: False
    archive_trial: Callable[[JobRun, int], None] | None = None
    on_trials_over: Callable[[], None] = lambda: None
    mlflow_patience: float | None = None
