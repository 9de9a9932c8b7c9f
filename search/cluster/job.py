"""A job of a cluster, whose state is in Redis and whose files are in MLflow's artifact store.

What reads a model is imported late, so that asking for a job's status is spared pandas.
"""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError
from treetune.search.cluster.submission import follow, release_if_never_started, resubmit
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.storage.job import Job
from treetune.search.storage.redis_store import RedisJobStore
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.archive import JobArchive, Uploads
from treetune.search.tracking.client import open_client

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.inputs.preparing.prepared import Samples
    from treetune.models.saved import SavedModel


class ClusterJob(Job):
    """A job whose coordinator Ray's Jobs API runs on the cluster's head."""

    def __init__(self, store: RedisJobStore) -> None:
        self._store = store

    @property
    def store(self) -> RedisJobStore:
        return self._store

    def status(self) -> JobSummary:
        release_if_never_started(self._store)
        return super().status()

    def wait(self, watch: Watcher) -> JobSummary:
        return follow(self._store, watch)

    def run_again(self, started: float, watch: Watcher, ray_address: str | None = None) -> JobSummary:
        try:
            resubmit(self._store)
        except BaseException:
            self._store.release()
            raise
        return self.wait(watch)

    def read_pick(self, name: str) -> "SavedModel":
        from treetune.search.tracking.downloads import download_model

        summary = self._store.read_summary()
        uri = summary.picks[name].model_uri
        if not uri.startswith("models:/"):
            raise InputError(f"The picks of {summary.job!r} are not in MLflow yet. Wait for it to end, or resume it.")
        return download_model(open_client(summary.tracking_uri), uri)

    def read_trial(self, number: int) -> "SavedModel":
        from treetune.search.storage.trial_store import StoredTrials

        record = self._store.read_record()
        with self._scratch_archive() as (archive, folder):
            archive.get_trial(number)
            archive.get_uploads(record, [name for name in record.uploads if name.startswith("backbone")])
            return StoredTrials(folder).one_model(number)

    def read_samples(self) -> "Samples":
        from treetune.search.storage.trial_store import read_samples

        with self._scratch_archive() as (archive, folder):
            archive.get_small_inputs()
            return read_samples(folder)

    @contextmanager
    def files(self, trials: Collection[int] = ()) -> Iterator[JobFolder]:
        record = self._store.read_record()
        with self._scratch_archive() as (archive, folder):
            archive.get_uploads(record, [name for name in record.uploads if name.startswith("data/")])
            archive.get_small_inputs()
            for number in trials:
                archive.get_trial(number)
            yield folder

    def delete_archive(self, client: "MlflowClient", run_id: str) -> None:
        """Free the job's trials, and those of its uploads that no other job of the cluster uses."""
        record = self._store.read_record()
        spool = JobFolder.spool(record.id)
        JobArchive(client, run_id, spool).delete()
        unused = set(record.uploads.values())
        jobs = self._store.jobs
        for name in jobs.names():
            other = jobs.job(name).read_record()
            if other.id != record.id:
                unused -= set(other.uploads.values())
        uploads = Uploads(client)
        for digest in unused:
            uploads.delete(digest)
        shutil.rmtree(spool.path, ignore_errors=True)

    @contextmanager
    def _scratch_archive(self) -> Iterator[tuple[JobArchive, JobFolder]]:
        """Yield the job's archive, and the empty folder into which it downloads."""
        summary = self._store.read_summary()
        with tempfile.TemporaryDirectory() as scratch:
            folder = JobFolder(Path(scratch))
            yield JobArchive(open_client(summary.tracking_uri), str(summary.run_id), folder), folder
