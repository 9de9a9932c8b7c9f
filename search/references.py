"""From what a user calls a model (a job, a pick, an MLflow URI or a folder) to the saved model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.mlflow_models import saved_model_folder
from treetune.search.tracking_store import open_client, tracking_uri, without_credentials
from treetune.search.trial_store import StoredTrials
from treetune.search.workspace import JobFolder, check_name

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_PICK = "best"


@dataclass(frozen=True)
class JobPick:
    job: JobFolder
    pick: str
    """A pick's name or a trial's number."""

    @staticmethod
    def parse(reference: str) -> "JobPick":
        name, _, pick = reference.partition(":")
        job, pick = JobFolder.existing(name), pick or DEFAULT_PICK
        summary = job.read_summary()
        if pick.isdecimal():
            numbers = [str(number) for number in StoredTrials(job).numbers()]
            if pick not in numbers:
                raise unknown_name(f"complete trial of {name!r} numbered", pick, numbers)
        elif not summary.picks:
            raise InputError(f"The job {name!r} has no picks: its state is {summary.state}.")
        elif pick not in summary.picks:
            raise unknown_name(f"pick of {name!r} called", pick, summary.picks)
        return JobPick(job, pick)

    def read(self) -> SavedModel:
        if self.pick.isdecimal():
            return StoredTrials(self.job).one_model(int(self.pick))
        return SavedModel.read(self.job.pick(self.pick))


def read_model(reference: str | Path) -> SavedModel:
    text = str(reference)
    if text.startswith(("models:/", "runs:/")):
        return _download(text)
    folder = saved_model_folder(Path(reference).expanduser())
    if isinstance(reference, Path) or "/" in text or (folder / MANIFEST).exists():
        return SavedModel.read(folder)
    return JobPick.parse(text).read()


def _download(uri: str) -> SavedModel:
    client = open_client()
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = download_artifacts(_location(client, uri), dst_path=scratch, tracking_uri=client.tracking_uri)
        except MlflowException as error:
            raise InputError(
                f"{uri} cannot be had from {without_credentials(tracking_uri())}: {error.message.rstrip('.')}. "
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
