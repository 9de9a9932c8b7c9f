"""Writes to MLflow from a thread of their own, so that no trial waits for them."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence

from treetune.search.mlflow_runs import JobRun
from treetune.search.records import JobRecord, JobState, JobSummary, TrialRecord
from treetune.search.trials import EndedTrial

logger = logging.getLogger(__name__)

Write = Callable[[JobRun], None]

_RETRY_SECONDS = 2.0
_SECONDS_TO_RECOVER = 2.0  # at the end of a job, for an MLflow that is known to be down


class Tracker:
    """Writes wait, in order, while MLflow is down. What cannot be written by the end becomes a warning."""

    def __init__(self, job: JobRecord) -> None:
        self._run = JobRun(job)
        self._writes: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._error: Exception | None = None  # of the latest attempt
        self._lost: Exception | None = None
        self._writes.put(JobRun.open)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def run_id(self) -> str | None:
        return self._run.run_id

    def log_trial(self, ended: EndedTrial) -> None:
        self._writes.put(lambda run: run.log_trial(ended))

    def close(self, state: JobState, summary: JobSummary, records: Sequence[TrialRecord]) -> list[str]:
        """Log the picks, giving each its `model_uri`, and end the run. Returns warnings for the user."""
        self._writes.put(lambda run: run.log_picks(summary.picks))
        self._writes.put(lambda run: run.close(state, summary, records))
        self._writes.put(None)
        self._closing.set()
        give_up = time.monotonic() + _SECONDS_TO_RECOVER
        while self._thread.is_alive() and not (self._error and time.monotonic() > give_up):
            self._thread.join(0.1)
        error = self._error or self._lost
        if error is None:
            return []
        reason = str(error).splitlines()[0][:300] if str(error) else type(error).__name__
        return [f"MLflow at {summary.tracking_uri} lacks part of this job; the picks are safe on disk. {reason}"]

    def _work(self) -> None:
        while (write := self._writes.get()) is not None:
            # After one write is given up the next gets a try, unless there is no run to write to.
            if not self._attempt(write) and self.run_id is None:
                return

    def _attempt(self, write: Write) -> bool:
        while True:
            is_last_chance = self._closing.is_set()
            try:
                write(self._run)
            except Exception as error:
                logger.warning("MLflow refused a write: %s", error)
                self._error = error
                if is_last_chance:
                    self._lost = error
                    return False
                self._closing.wait(_RETRY_SECONDS)
            else:
                self._error = None
                return True
