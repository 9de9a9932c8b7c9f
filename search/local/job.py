"""A job of this machine, whose state and files are all in its folder.

What reads a model is imported late, so that asking for a job's status is spared pandas.
"""

import time
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from treetune.search.job.records import JobSummary, Watcher
from treetune.search.local.launch import resume_locally
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.job import Job
from treetune.search.storage.job_store import ACTIVE_STATES
from treetune.search.system.workspace import JobFolder

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.inputs.preparing.prepared import Samples
    from treetune.models.saved import SavedModel

_POLL_SECONDS = 0.25


class LocalJob(Job):
    """A job under `TREETUNE_HOME`, whose coordinator is a child of the command that runs it."""

    def __init__(self, store: FileJobStore) -> None:
        self._store = store

    @property
    def store(self) -> FileJobStore:
        return self._store

    def wait(self, watch: Watcher) -> JobSummary:
        while (summary := self.status()).state in ACTIVE_STATES:
            watch(summary)
            time.sleep(_POLL_SECONDS)
        return summary

    def run_again(self, started: float, watch: Watcher, ray_address: str | None = None) -> JobSummary:
        try:
            return resume_locally(self._store, started, watch, ray_address)
        except BaseException:
            self._store.release()
            raise

    def read_pick(self, name: str) -> "SavedModel":
        from treetune.models.saved import SavedModel

        return SavedModel.read(self._store.folder.pick(name))

    def read_trial(self, number: int) -> "SavedModel":
        from treetune.search.storage.trial_store import StoredTrials

        return StoredTrials(self._store.folder).one_model(number)

    def read_samples(self) -> "Samples":
        from treetune.search.storage.trial_store import read_samples

        return read_samples(self._store.folder)

    def files(self, trials: Collection[int] = ()) -> AbstractContextManager[JobFolder]:
        return nullcontext(self._store.folder)

    def delete_archive(self, client: "MlflowClient", run_id: str) -> None:
        """Do nothing: its data and weights go with its folder."""
