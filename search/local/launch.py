"""The user's side of a local search: check the input, create the job, and follow its coordinator.

The coordinator is a process of its own, so the user's Ray, MLflow state, environment and terminal are untouched.
"""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path
from typing import Self

from treetune.search.job.capacity import NodeCapacity, check_satisfiable
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.job.spec import Frames, JobSpec
from treetune.search.storage.file_store import FileJobStore
from treetune.search.system.addresses import FILE_VARIABLE, VARIABLES, current_cluster
from treetune.search.system.offline import IMPATIENT_MLFLOW, offline_environment
from treetune.search.system.processes import end_session, short_scratch, start_session
from treetune.search.system.workspace import JobFolder, treetune_home
from treetune.search.tracking.client import TRACKING_URI_VARIABLE, tracking_uri

_POLL_SECONDS = 0.25


def search_locally(
    spec: JobSpec,
    frames: Frames,
    started: float,
    watch: Watcher,
    address: str | None = None,
) -> JobSummary:
    """Ctrl-C cancels the job, which keeps what is finished. A second Ctrl-C ends it at once.

    With the `address` of a Ray that this machine is a node of, the trials run there.
    """
    folder = JobFolder.unused(spec.name)
    if spec.gpus_per_trial and not address:
        import torch

        check_satisfiable([NodeCapacity(1, torch.cuda.device_count())], spec)
    with _Coordinator(address) as coordinator:  # it imports its libraries while the data is read here
        from treetune.search.coordination.creation import create_local_job

        store = create_local_job(folder, spec, frames, started)
        coordinator.run(store, started, watch)
    return _outcome(store)


def resume_locally(store: FileJobStore, started: float, watch: Watcher, address: str | None = None) -> JobSummary:
    """The caller has the lease."""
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
    def __init__(self, address: str | None) -> None:
        self._address = address

    def __enter__(self) -> Self:
        self._job_log: Path | None = None
        # The coordinator has another working folder, so it gets these as absolute paths.
        places = {"TREETUNE_HOME": str(treetune_home()), TRACKING_URI_VARIABLE: tracking_uri()}
        environment = {**IMPATIENT_MLFLOW, **offline_environment(), **current_cluster().as_environment(), **places}
        environment.pop(FILE_VARIABLE, None)
        if self._address and VARIABLES["ray_token"] in environment:
            environment.setdefault("RAY_AUTH_MODE", "token")
        self._scratch = short_scratch()
        arguments = [str(self._scratch), *filter(None, [self._address])]
        with (self._scratch / "start.log").open("wb") as log:
            self._process = start_session(
                "treetune.search.local.entrypoint", arguments, environment, log, self._scratch
            )
        return self

    def run(self, store: FileJobStore, clock_start: float, watch: Watcher) -> None:
        self._job_log = store.folder.log
        assignment = {"folder": str(store.folder.path), "token": store.token, "clock_start": clock_start}
        with contextlib.suppress(BrokenPipeError):  # it is then reported as interrupted
            if self._process.stdin:
                self._process.stdin.write(json.dumps(assignment).encode() + b"\n")
                self._process.stdin.flush()
        try:
            self._follow(store, watch)
        except KeyboardInterrupt:
            store.set_cancel(True)
            with contextlib.suppress(KeyboardInterrupt):
                self._follow(store, lambda summary: watch(summary.model_copy(update={"state": "cancelled"})))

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
