"""A cluster job's files in MLflow's artifact store, which is all that its machines share."""

import hashlib
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.search.errors import ClusterError
from treetune.search.job.records import JobRecord
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.client import artifacts_at, ensure_experiment

if TYPE_CHECKING:
    from mlflow import MlflowClient

UPLOADS_EXPERIMENT = "treetune-data"
_STATE = "state"
_TRIALS = f"{_STATE}/trials"
_SMALL_INPUTS = ("data/split.npz", "data/problem.json", "data/samples.json")
_LARGE_INPUTS = ("data/[xy].npy", "test/[xy].npy", "backbone-*.safetensors")
_CONTENT = "content"
_COPY_BYTES = 2**22  # each read and write takes the GIL from the loop that feeds the lanes


class Uploads:
    """Large files by digest, each in a run of its own, so that jobs on the same data send it once."""

    def __init__(self, client: "MlflowClient") -> None:
        self._client = client
        self._experiment = ensure_experiment(client, UPLOADS_EXPERIMENT)

    def put(self, path: Path, digest: str) -> None:
        """Upload a file, unless one with its digest is there."""
        if self._runs(digest, "FINISHED"):
            return
        tags = {"treetune.kind": "data", "treetune.digest": digest}
        run_id = self._client.create_run(self._experiment, tags=tags, run_name=digest[:12]).info.run_id
        self._client.update_run(run_id, "SCHEDULED")  # a laptop that closes now must leave no run RUNNING
        self._client.log_artifact(run_id, str(path), _CONTENT)
        self._client.set_terminated(run_id)

    def get(self, digest: str, path: Path) -> None:
        """Download the file that has `digest` to `path`, or raise `ClusterError` if it is missing or damaged."""
        runs = self._runs(digest, "FINISHED")
        if not runs:
            raise ClusterError(f"MLflow lacks the job's {path.name}. Do the cluster and the submitter use one MLflow?")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            downloaded = next(Path(self._client.download_artifacts(runs[0], _CONTENT, scratch)).iterdir())
            if digest_of(downloaded) != digest:
                raise ClusterError(f"The job's {path.name} is damaged in MLflow (run {runs[0]}). Delete that run.")
            downloaded.replace(path)

    def delete(self, digest: str) -> None:
        """Free the file that has `digest`, and any upload of it that was cut short."""
        for run_id in self._runs(digest):
            _delete_artifacts(self._client, run_id)
            self._client.delete_run(run_id)

    def _runs(self, digest: str, status: str | None = None) -> list[str]:
        runs = self._client.search_runs([self._experiment], f"tags.`treetune.digest` = '{digest}'")
        return [run.info.run_id for run in runs if status in (None, run.info.status)]


def digest_of(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests_of_large_inputs(folder: JobFolder) -> dict[str, str]:
    """Return the digest of each of the job's files that is uploaded by its content, by its path in the folder."""
    paths = [path for pattern in _LARGE_INPUTS for path in sorted(folder.path.glob(pattern))]
    return {path.relative_to(folder.path).as_posix(): digest_of(path) for path in paths}


class JobArchive:
    """A mirror of parts of a job's folder, under its parent run."""

    def __init__(self, client: "MlflowClient", run_id: str, folder: JobFolder) -> None:
        self._client = client
        self._run_id = run_id
        self._folder = folder

    def put_inputs(self, job: JobRecord) -> None:
        """Upload the job's data, folds and backbones."""
        uploads = Uploads(self._client)
        for name, digest in job.uploads.items():
            uploads.put(self._folder.path / name, digest)
        for name in _SMALL_INPUTS:
            self._client.log_artifact(self._run_id, str(self._folder.path / name), _STATE)

    def get_inputs(self, job: JobRecord) -> None:
        """Download all that `put_inputs` sent."""
        self.get_uploads(job, job.uploads)
        self.get_small_inputs()

    def get_small_inputs(self) -> None:
        """Download the folds, the problem and the sample rows."""
        for name in _SMALL_INPUTS:
            self._download(f"{_STATE}/{Path(name).name}", self._folder.path / name)

    def get_uploads(self, job: JobRecord, names: Iterable[str]) -> None:
        """Download those of the job's large files that are named, and that the folder lacks."""
        uploads = Uploads(self._client)
        for name in names:
            path = self._folder.path / name
            if not path.resolve().is_relative_to(self._folder.path.resolve()):
                raise ClusterError(f"The job's record names the file {name!r}, which is outside its folder.")
            if not path.exists():
                uploads.get(job.uploads[name], path)

    def trial_numbers(self) -> list[int]:
        """List the trials that are in the archive."""
        return sorted(int(Path(file.path).stem) for file in self._client.list_artifacts(self._run_id, _TRIALS))

    def put_trial(self, number: int) -> None:
        """Upload a trial's folder as one file, so that it arrives whole or not at all."""
        with tempfile.TemporaryDirectory(dir=self._folder.path) as scratch:
            packed = Path(scratch, f"{number}.tar")
            with tarfile.TarFile(packed, "w", copybufsize=_COPY_BYTES) as tar:
                tar.add(self._folder.trial(number), ".")
            self._client.log_artifact(self._run_id, str(packed), _TRIALS)

    def get_trial(self, number: int) -> None:
        """Download a trial's folder, which gets its name once it is whole."""
        self._folder.trial(number).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder.path) as scratch:
            packed = Path(scratch, "trial.tar")
            self._download(f"{_TRIALS}/{number}.tar", packed)
            with tarfile.open(packed) as tar:
                tar.extractall(Path(scratch, "trial"), filter="data")
            Path(scratch, "trial").rename(self._folder.trial(number))

    def reconcile_trials(self, spooled: Iterable[int]) -> None:
        """Send the trials that were spooled while MLflow was down, and fetch those that this machine lacks."""
        here = set(spooled)
        there = set(self.trial_numbers())
        for number in here - there:
            self.put_trial(number)
        for number in there - here:
            self.get_trial(number)

    def delete(self) -> None:
        """Free the small inputs and the trials. Other jobs may share the large files, which stay."""
        _delete_artifacts(self._client, self._run_id, _STATE)

    def _download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            shutil.move(self._client.download_artifacts(self._run_id, name, scratch), path)


def _delete_artifacts(client: "MlflowClient", run_id: str, path: str | None = None) -> None:
    artifacts_at(client, client.get_run(run_id).info.artifact_uri).delete_artifacts(path)
