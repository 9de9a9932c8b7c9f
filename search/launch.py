"""The user's side of a local search: check the input, create the job, and follow its coordinator.

The coordinator is a process of its own, so the user's Ray, MLflow state, environment and terminal are untouched.
"""

import contextlib
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from treetune.search.offline import offline_environment
from treetune.search.processes import end_session, start_session
from treetune.search.records import JobSummary
from treetune.search.spec import JobSpec
from treetune.search.tracking_store import TRACKING_URI_VARIABLE, tracking_uri
from treetune.search.workspace import JobFolder, treetune_home

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

Watcher = Callable[[JobSummary], None]

_POLL_SECONDS = 0.25
_MLFLOW_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}  # the tracker retries
_LONGEST_TEMP_PATH = 20  # Ray's sockets lie below it, and a socket's path has 107 bytes at most


class SearchFailedError(RuntimeError):
    """The input was fine, but the search made no model."""


def search_locally(
    spec: JobSpec, data: "TableSource | None", test: "TableSource | None", started: float, watch: Watcher
) -> JobSummary:
    """Ctrl-C cancels the job, which keeps what is finished. A second Ctrl-C ends it at once."""
    folder = JobFolder.unused(spec.name)
    with _Coordinator() as coordinator:  # it imports its libraries while the data is read here
        from treetune.search.creation import create_job

        create_job(folder, spec, data, test, started)
        coordinator.begin(folder)
        try:
            coordinator.follow(folder, watch)
        except KeyboardInterrupt:
            folder.request_cancel()
            with contextlib.suppress(KeyboardInterrupt):
                coordinator.follow(folder, lambda summary: watch(summary.model_copy(update={"state": "cancelled"})))
    summary = folder.read_summary()
    if summary.state == "running":
        summary.state, summary.running = "interrupted", 0
        summary.error = f"The coordinator ended before the job did. Its log is {folder.log}."
    summary.seconds = round(time.time() - started, 1)
    folder.write_summary(summary)
    return summary


class _Coordinator:
    def __enter__(self) -> Self:
        self._job_log: Path | None = None
        # The coordinator has another working folder, so it gets these as absolute paths.
        places = {"TREETUNE_HOME": str(treetune_home()), TRACKING_URI_VARIABLE: tracking_uri()}
        environment = {**_MLFLOW_PATIENCE, **offline_environment(), **places}
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
        self._scratch = Path(tempfile.mkdtemp(prefix="treetune", dir=None if short else "/tmp"))
        with (self._scratch / "start.log").open("wb") as log:
            self._process = start_session(
                "treetune.search.embedded", [str(self._scratch)], environment, log, self._scratch
            )
        return self

    def begin(self, folder: JobFolder) -> None:
        self._job_log = folder.log
        with contextlib.suppress(BrokenPipeError):  # it is then reported as interrupted
            if self._process.stdin:
                self._process.stdin.write(bytes(folder.path) + b"\n")
                self._process.stdin.flush()

    def follow(self, folder: JobFolder, watch: Watcher) -> None:
        while self._process.returncode is None:
            summary = folder.read_summary()
            with contextlib.suppress(OSError, SystemExit):  # a closed terminal or pipe must not end the job
                watch(summary)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)

    def __exit__(self, *exception: object) -> None:
        end_session(self._process.pid)
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()
        if self._job_log and not self._job_log.exists():
            shutil.copy(self._scratch / "start.log", self._job_log)
        shutil.rmtree(self._scratch, ignore_errors=True)
