"""A job that exists, with all that depends on where it runs behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from treetune.search.job.records import JobSummary, Watcher
from treetune.search.storage.job_store import JobStore
from treetune.search.system.workspace import JobFolder

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.inputs.preparing.prepared import Samples
    from treetune.models.saved import SavedModel


class Job(ABC):
    """`local.job` implements it for this machine, and `cluster.job` for a cluster. No caller asks which it has."""

    @property
    @abstractmethod
    def store(self) -> JobStore:
        """Its record, summary, journal, log and lease."""

    @property
    def name(self) -> str:
        """What users call it."""
        return self.store.name

    def status(self) -> JobSummary:
        """Return its summary, in the light of whether a coordinator is still there."""
        return self.store.status()

    @abstractmethod
    def wait(self, watch: Watcher) -> JobSummary:
        """Follow the job, which another process runs, until it ends. Leaving early does nothing to it."""

    @abstractmethod
    def run_again(self, started: float, watch: Watcher, ray_address: str | None = None) -> JobSummary:
        """Start a new coordinator, and follow it to its end. The caller has the lease, and gives it up hereby.

        Args:
            started: When the command began, from which the rest of the budget counts.
            watch: Is shown the progress.
            ray_address: For a job of this machine: a running Ray to use in place of a private one.
        """

    @abstractmethod
    def read_pick(self, name: str) -> "SavedModel":
        """Return the model of one of its picks."""

    @abstractmethod
    def read_trial(self, number: int) -> "SavedModel":
        """Return the model that a complete trial fitted on all rows, or else that of its first fold."""

    @abstractmethod
    def read_samples(self) -> "Samples":
        """Return the raw examples that every model of the job has stored its answers to."""

    @abstractmethod
    def files(self, trials: Collection[int] = ()) -> AbstractContextManager[JobFolder]:
        """Give a folder on this machine that holds its training data and these trials, until the context ends."""

    @abstractmethod
    def delete_archive(self, client: "MlflowClient", run_id: str) -> None:
        """Free the data and weights that the job keeps in MLflow's artifact store, beside its logged models."""
