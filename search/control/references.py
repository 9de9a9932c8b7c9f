"""From what a user calls a model (a job, a pick, an MLflow URI or a folder) to the saved model."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.preparing.prepared import Samples
from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.control.jobs import find_job
from treetune.search.job.records import Scores
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.job_store import JobStore
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import JobFolder, check_name
from treetune.search.tracking.archive import JobArchive
from treetune.search.tracking.client import open_client
from treetune.search.tracking.logged_models import saved_model_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.search.storage.study import Study

DEFAULT_PICK = "best"


@dataclass(frozen=True)
class JobPick:
    job: JobStore
    pick: str
    """A pick's name or a trial's number."""

    @staticmethod
    def parse(reference: str) -> "JobPick":
        name, _, pick = reference.partition(":")
        chosen = JobPick(find_job(name), pick or DEFAULT_PICK)
        summary = chosen.job.status()
        if chosen.pick.isdecimal():
            numbers = list(map(str, chosen._study().complete_numbers())) if summary.trials.complete else []
            if pick not in numbers:
                raise unknown_name(f"complete trial of {name!r} numbered", pick, numbers)
        elif not summary.picks:
            raise InputError(f"The job {name!r} has no picks: its state is {summary.state}.")
        elif chosen.pick not in summary.picks:
            raise unknown_name(f"pick of {name!r} called", pick, summary.picks)
        return chosen

    def read(self) -> SavedModel:
        if self.pick.isdecimal():
            with self._files(self._fetch_trial) as folder:
                return StoredTrials(folder).one_model(int(self.pick))
        if isinstance(self.job, FileJobStore):
            return SavedModel.read(self.job.folder.pick(self.pick))
        summary = self.job.read_summary()
        if not (uri := summary.picks[self.pick].model_uri).startswith("models:/"):
            raise InputError(f"The picks of {summary.job!r} are not in MLflow yet. Wait for it to end, or resume it.")
        return download_model(open_client(summary.tracking_uri), uri)

    def trials(self) -> list[int]:
        return [int(self.pick)] if self.pick.isdecimal() else self.job.read_summary().picks[self.pick].trials

    def scores(self) -> Scores:
        if not self.pick.isdecimal():
            return self.job.read_summary().picks[self.pick]
        record = self._study().record(int(self.pick))
        return Scores(val_error=record.rank[0], val_accuracy=record.scores.get("accuracy"))

    def samples(self) -> Samples:
        with self._files(JobArchive.get_small_inputs) as folder:
            return dict(json.loads(folder.samples.read_text()))

    def _study(self) -> "Study":
        from treetune.search.storage.study import Study

        return Study(self.job)

    def _fetch_trial(self, archive: JobArchive) -> None:
        record = self.job.read_record()
        archive.get_trial(int(self.pick))
        archive.get_uploads(record, [name for name in record.uploads if name.startswith("backbone")])

    @contextmanager
    def _files(self, fetch: Callable[[JobArchive], None]) -> Iterator[JobFolder]:
        """The job's folder or, for a cluster's job, the part of it that `fetch` downloads."""
        if isinstance(self.job, FileJobStore):
            yield self.job.folder
            return
        summary = self.job.read_summary()
        with tempfile.TemporaryDirectory() as scratch:
            fetch(JobArchive(open_client(summary.tracking_uri), str(summary.run_id), JobFolder(Path(scratch))))
            yield JobFolder(Path(scratch))


def read_model(reference: str | Path) -> SavedModel:
    text = str(reference)
    if text.startswith(("models:/", "runs:/")):
        return download_model(open_client(), text)
    folder = saved_model_folder(Path(reference).expanduser())
    if isinstance(reference, Path) or "/" in text or (folder / MANIFEST).exists():
        return SavedModel.read(folder)
    return JobPick.parse(text).read()


def download_model(client: "MlflowClient", uri: str) -> SavedModel:
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = download_artifacts(_location(client, uri), dst_path=scratch, tracking_uri=client.tracking_uri)
        except MlflowException as error:
            raise InputError(
                f"{uri} cannot be had from {without_credentials(client.tracking_uri)}: {error.message.rstrip('.')}. "
                "Check the name, or register a model with 'treetune promote JOB --as NAME'."
            ) from error
        return SavedModel.read(saved_model_folder(Path(folder)))


def _location(client: "MlflowClient", uri: str) -> str:
    """Where the files are. Left to itself, MLflow would ask its global store and not this client's."""
    if not uri.startswith("models:/"):
        return uri
    name, slash, version = uri.removeprefix("models:/").rstrip("/").partition("/")
    if "@" in name:
        name, _, alias = name.partition("@")
        version = client.get_model_version_by_alias(name, alias).version
    elif not slash:
        return str(client.get_logged_model(name).artifact_location)
    elif version == "latest":
        versions = client.search_model_versions(f"name = '{check_name(name, 'model')}'")
        version = str(max((int(found.version) for found in versions), default=1))
    return str(client.get_model_version_download_uri(name, version))
