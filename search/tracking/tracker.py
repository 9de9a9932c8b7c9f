"""Writes to MLflow from a thread of their own, so that no trial waits for them."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable

from treetune.search.system.redaction import brief
from treetune.search.tracking.runs import JobRun, is_final_refusal

logger = logging.getLogger(__name__)

Write = Callable[[JobRun], None]

_RETRY_SECONDS = 1.0


class Tracker:
    """Writes wait, in order, while MLflow is down."""

    def __init__(self, run: JobRun) -> None:
        self.run = run
        self._writes: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._give_up = math.inf
        self._error: Exception | None = None  # of the latest attempt
        self._lost: Exception | None = None
        self._writes.put(JobRun.open)
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def write(self, write: Write) -> None:
        self._writes.put(write)

    def write_now_if_up(self, write: Write) -> None:
        """For what must be durable before the caller goes on. While MLflow is down it waits with the others."""
        if self._error is None:
            try:
                return write(self.run)
            except Exception as error:
                self._error = error
        return self.write(write)

    def close(self, patience: float) -> str | None:
        """Finish the writes, giving an MLflow that is down `patience` seconds. Returns why some are missing."""
        self._writes.put(None)
        self._give_up = time.monotonic() + patience
        while self._thread.is_alive() and not (self._error and time.monotonic() > self._give_up):
            self._thread.join(0.1)
        error = self._error or self._lost
        return brief(error) if error else None

    def _work(self) -> None:
        while (write := self._writes.get()) is not None and self._attempt(write):
            pass

    def _attempt(self, write: Write) -> bool:
        """False if time ran out."""
        while True:
            try:
                write(self.run)
            except Exception as error:
                if self._error is None:
                    logger.warning("MLflow refused a write: %s", brief(error))
                if is_final_refusal(error):
                    self._error, self._lost = None, error
                    return True
                self._error = error
                self.run.doubt()
                if time.monotonic() > self._give_up:
                    return False
                time.sleep(_RETRY_SECONDS)
            else:
                if self._error is not None:
                    logger.info("MLflow takes writes again")
                self._error = None
                return True
