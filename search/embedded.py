"""The process that `launch` starts: an embedded Ray and a coordinator.

It reads the job's folder from standard input. The end of that input means that the user's process is gone.
"""

import logging
import os
import shutil
import sys
import threading
from pathlib import Path

from treetune.search.embedded_ray import EmbeddedRay
from treetune.search.processes import end_session
from treetune.search.workspace import JobFolder
from treetune.workers.process import importing_quickly

logger = logging.getLogger("treetune")


def main(scratch: Path) -> None:
    embedded_ray = EmbeddedRay(scratch)  # meanwhile the user's process reads the data
    line = sys.stdin.buffer.readline().removesuffix(b"\n")
    if not line:
        return
    folder = JobFolder(Path(os.fsdecode(line)))
    _send_output_to(folder.log)
    orphaned = threading.Event()
    threading.Thread(target=_wait_for_end_of_input, args=[orphaned], daemon=True).start()
    try:
        with importing_quickly():
            slots = embedded_ray.start(folder.read_record().spec.workers)
            from treetune.search.coordinator import Coordinator

        Coordinator(folder, slots, scratch, orphaned.is_set).run()
    except Exception as error:
        logger.exception("The job failed")
        summary = folder.read_summary()
        summary.state, summary.error = "failed", f"{type(error).__name__}: {error} (log: {folder.log})"
        folder.write_summary(summary)


def _send_output_to(path: Path) -> None:
    with path.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)


def _wait_for_end_of_input(ended: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    ended.set()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    finally:
        # Nothing in this Ray is worth the second that an orderly shutdown takes.
        end_session(os.getpid())
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        sys.stdout.flush()
    os._exit(0)
