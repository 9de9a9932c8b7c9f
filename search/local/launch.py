"""The user's side of a local search: check the input, create the job, and follow its coordinator.

The coordinator is a process of its own, so the user's Ray, MLflow state, environment and terminal are untouched.
"""

import contextlib
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Self

from treetune.search.job.capacity import NodeCapacity, check_satisfiable
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.job.spec import Frames, JobSpec
from treetune.search.local.assignment import Assignment
from treetune.search.storage.file_store import FileJobStore
from treetune.search.system.addresses import current_cluster
from treetune.search.system.offline import IMPATIENT_MLFLOW, offline_environment
from treetune.search.system.processes import end_session, require_posix, short_scratch, start_session
from treetune.search.system.workspace import PRIVATE, JobFolder, treetune_home, write_atomically
from treetune.search.tracking.client import separate_registry, tracking_uri

_ENTRYPOINT = "treetune.search.local.entrypoint"
_POLL_SECONDS = 0.25


def search_locally(
    spec: JobSpec,
    frames: Frames,
    started: float,
    watch: Watcher,
    address: str | None = None,
) -> JobSummary:
    """Create a job, run it on this machine, and return its last summary.

    Ctrl-C cancels the job, which keeps what is finished. A second Ctrl-C ends it at once.

    Args:
        spec: The job's settings.
        frames: The data that is in memory, and not in the files of `spec`.
        started: The time from which the budget counts.
        watch: Is shown the summary, again and again.
        address: A Ray that this machine is a node of, to run the trials on. By default, a private one is started.
    """
    require_posix()
    folder = JobFolder.unused(spec.name)
    if spec.gpus_per_trial and not address:
        from treetune.models.training.devices.support import count_usable_gpus

        check_satisfiable([NodeCapacity(1, count_usable_gpus())], spec)
    with _Coordinator(address) as coordinator:  # it imports its libraries while the data is read here
        from treetune.search.coordination.creation import create_local_job

        store = create_local_job(folder, spec, frames, started)
        coordinator.run(store, started, watch)
    return _outcome(store)


def resume_locally(store: FileJobStore, started: float, watch: Watcher, address: str | None = None) -> JobSummary:
    """Go on with a job whose lease the caller has. The other arguments are those of `search_locally`."""
    summary = store.read_summary()
    store.write_summary(summary.model_copy(update={"state": "running", "error": None, "running": 0}))
    clock_start = started - summary.seconds
    with _Coordinator(address) as coordinator:
        coordinator.run(store, clock_start, watch)
    return _outcome(store)


def _outcome(store: FileJobStore) -> JobSummary:
    with contextlib.suppress(OSError):
        store.release()  # if the coordinator never took the lease from this process
    return store.status()


class _Coordinator:
    """A coordinator's process. It starts on entry, waits for `run`, and is gone with all its children on exit."""

    def __init__(self, address: str | None) -> None:
        self._address = address
        self._job_log: Path | None = None
        self._cluster = current_cluster()
        if self._cluster.mlflow:
            # The coordinator has another working folder, so it gets a database's path as an absolute one.
            self._cluster = replace(self._cluster, mlflow=tracking_uri())
        self._cluster = replace(self._cluster, mlflow_registry=separate_registry())

    def __enter__(self) -> Self:
        self._scratch = short_scratch()
        arguments = [str(self._scratch)]
        if self._address:
            arguments.append(self._address)
        with (self._scratch / "start.log").open("wb") as log:
            self._process = start_session(_ENTRYPOINT, arguments, self._environment(), log, self._scratch)
        return self

    def run(self, store: FileJobStore, clock_start: float, watch: Watcher) -> None:
        """Hand the job over, and follow it until the process ends or Ctrl-C comes twice."""
        self._job_log = store.folder.log
        assignment = Assignment(str(store.folder.path), store.token, clock_start, self._cluster)
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # it is then reported as interrupted
            self._process.stdin.write(assignment.as_line())
            self._process.stdin.flush()
        try:
            self._follow(store, watch)
        except KeyboardInterrupt:
            store.set_cancel(True)
            with contextlib.suppress(KeyboardInterrupt):
                self._follow(store, lambda summary: watch(summary.model_copy(update={"state": "cancelled"})))

    def _environment(self) -> dict[str, str]:
        environment = IMPATIENT_MLFLOW | offline_environment()
        environment["TREETUNE_HOME"] = str(treetune_home())
        if self._address and self._cluster.ray_token:
            token_file = self._scratch / "token"  # Ray takes it from a file or from the environment
            write_atomically(token_file, self._cluster.ray_token, PRIVATE)
            environment["RAY_AUTH_TOKEN_PATH"] = str(token_file)
            environment.setdefault("RAY_AUTH_MODE", "token")
        return environment

    def _follow(self, store: FileJobStore, watch: Watcher) -> None:
        while self._process.returncode is None:
            summary = store.read_summary()
            with contextlib.suppress(OSError, SystemExit):  # a closed terminal or pipe must not end the job
                watch(summary)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)

    def __exit__(self, *exception: object) -> None:
        end_session(self._process.pid)
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()
        if self._job_log and not self._job_log.exists():
            with contextlib.suppress(OSError):
                shutil.copy(self._scratch / "start.log", self._job_log)
        shutil.rmtree(self._scratch, ignore_errors=True)
