"""Outlasting an MLflow that is down: writes wait in a thread of their own, so that no trial waits for them."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_fixed

from treetune.search.system.redaction import brief
from treetune.search.tracking.runs import JobRun, is_final_refusal

logger = logging.getLogger(__name__)

Write = Callable[[JobRun], None]

_RETRY_SECONDS = 1.0
_SECONDS_BETWEEN_HELD_WRITES = 0.5


class Tracker:
    """A queue of writes to a job's run. They wait, in order, while MLflow is down."""

    def __init__(self, run: JobRun) -> None:
        self.run = run
        self._writes: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._give_up = math.inf
        self._error: Exception | None = None  # of the latest attempt
        self._refusal: Exception | None = None  # of a write that was dropped
        self._is_free = threading.Event()
        self._is_free.set()
        self._writes.put(JobRun.open)
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        """Begin to write, by opening the run."""
        self._thread.start()

    def write(self, write: Write) -> None:
        """Queue a write, which may be tried more than once."""
        self._writes.put(write)

    def hold_back(self, is_held: bool) -> None:
        """Slow the queued writes down, to leave this process's time to more urgent work, or let them run again."""
        if is_held:
            self._is_free.clear()
        else:
            self._is_free.set()

    def write_now_if_up(self, write: Write) -> None:
        """Write what must be durable before the caller goes on. While MLflow is down it waits with the others."""
        if self._error is None:
            try:
                write(self.run)
                return
            except Exception as error:
                self._error = error
        self.write(write)

    def close(self, patience: float) -> str | None:
        """Finish the writes, giving an MLflow that is down `patience` seconds, and return why any are missing."""
        self._writes.put(None)
        self.hold_back(False)
        self._give_up = time.monotonic() + patience
        while self._thread.is_alive() and not (self._error and self._is_out_of_time()):
            self._thread.join(0.1)
        error = self._error or self._refusal
        return brief(error) if error else None

    def _is_out_of_time(self) -> bool:
        return time.monotonic() > self._give_up

    def _work(self) -> None:
        retrying = Retrying(stop=lambda _: self._is_out_of_time(), wait=wait_fixed(_RETRY_SECONDS), reraise=True)
        for write in iter(self._writes.get, None):
            self._is_free.wait(_SECONDS_BETWEEN_HELD_WRITES)
            try:
                retrying(self._attempt, write)
            except Exception:  # time has run out, and `close` says why
                return

    def _attempt(self, write: Write) -> None:
        """Try a write once, and raise if it is worth trying again."""
        try:
            write(self.run)
        except Exception as error:
            if self._error is None:
                logger.warning("MLflow refused a write: %s", brief(error))
            if not is_final_refusal(error):
                self._error = error
                self.run.mark_children_stale()
                raise
            self._refusal = error
        else:
            if self._error is not None:
                logger.info("MLflow takes writes again")
        self._error = None


def patiently(work: Callable[[], None], seconds: float) -> None:
    """Do `work` in this thread, and repeat it for up to `seconds` while MLflow cannot be reached."""
    retrying = Retrying(
        retry=retry_if_exception(_is_outage),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(_RETRY_SECONDS),
        before_sleep=_warn_once,
        reraise=True,
    )
    retrying(work)


def _is_outage(error: BaseException) -> bool:
    from mlflow.exceptions import MlflowException
    from requests import RequestException

    return isinstance(error, MlflowException | RequestException) and not is_final_refusal(error)


def _warn_once(state: RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    if error and state.attempt_number == 1:
        logger.warning("Waiting for MLflow: %s", brief(error))
