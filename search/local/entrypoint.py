"""The process that `launch` starts: a coordinator, on an embedded Ray or on one that is running.

It reads its assignment from standard input. The end of that input means that the user's process is gone.
"""

import gc
import os
import shutil
import sys
import threading
import time
from pathlib import Path

from treetune.search.local.assignment import Assignment
from treetune.search.local.embedded_ray import EmbeddedRay
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.lease import holding_job
from treetune.search.system.addresses import use_cluster
from treetune.search.system.processes import end_session
from treetune.search.system.workspace import JobFolder
from treetune.workers.checking.gpu_census import GpuCensus
from treetune.workers.process import importing_quickly

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # with Python's 700, collecting takes a fifth of the imports that are to come


def main(scratch: Path, address: str | None = None) -> None:
    """Wait for an assignment, and run its job.

    Args:
        scratch: A private folder, which is removed with this process.
        address: A running Ray to use. By default, one is embedded.
    """
    embedded_ray = None if address else EmbeddedRay(scratch)  # meanwhile the user's process reads the data
    line = sys.stdin.buffer.readline()
    if not line:
        return
    assignment = Assignment.from_line(line)
    use_cluster(assignment.cluster)
    store = FileJobStore(JobFolder(Path(assignment.folder)))
    store.token = assignment.token
    _send_output_to(store.folder.log)
    orphaned = threading.Event()
    threading.Thread(target=_wait_for_end_of_input, args=[orphaned], daemon=True).start()
    with holding_job(store):
        job = store.read_record()
        with importing_quickly():
            from treetune.search.execution.admission import Admission, connect, live_nodes
            from treetune.search.job.capacity import Demand, check_satisfiable

            if embedded_ray:
                _note(embedded_ray.start(job.spec.workers, wants_gpus=job.spec.gpus_per_trial != 0), store)
            else:
                connect(address)
            from treetune.search.coordination.context import JobContext
            from treetune.search.coordination.coordinator import Coordinator
            from treetune.search.execution.ray_runner import RayRunner
            from treetune.search.local.job import LocalJob

        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        check_satisfiable(live_nodes(), job.spec)
        data = store.read_summary().data
        admission = Admission(Demand.of(job.spec, data.input_kind, data.image_shape))
        clock_start = assignment.clock_start
        if address:
            waiting_since = time.time()
            admission.wait(lambda: store.cancel_requested() or orphaned.is_set())
            clock_start += time.time() - waiting_since  # waiting for room is not charged to the budget
        context = JobContext(LocalJob(store), store.folder, clock_start, orphaned.is_set)
        Coordinator(context, RayRunner(admission, store.folder)).run()


def _note(gpus: GpuCensus, store: FileJobStore) -> None:
    """Warn in the job's summary of GPUs that cannot be used."""
    summary = store.read_summary()
    summary.replace_warnings("gpus", [gpus.warning] if gpus.warning else [])
    store.write_summary(summary)


def _send_output_to(path: Path) -> None:
    with path.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())


def _wait_for_end_of_input(ended: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    ended.set()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), *sys.argv[2:])
    finally:
        # Nothing in this Ray is worth the second that an orderly shutdown takes.
        end_session(os.getpid())
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        sys.stdout.flush()
    os._exit(0)
