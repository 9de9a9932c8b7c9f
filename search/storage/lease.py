"""Holding a job's lease while a process works on it, and recording why a coordinator failed."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator

from treetune.inputs.errors import InputError
from treetune.search.errors import ClusterError, LeaseLostError
from treetune.search.storage.job_store import JobStore
from treetune.search.system.redaction import brief, redacted

logger = logging.getLogger("treetune")

_RENEW_SECONDS = 2.0


class _StoreHandler(logging.Handler):
    def __init__(self, store: JobStore) -> None:
        super().__init__()
        self._store = store
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError, ClusterError):
            self._store.append_log(f"{redacted(self.format(record))}\n")


@contextlib.contextmanager
def renewing_lease(store: JobStore, on_loss: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Renew the lease from a thread while the block runs, and call `on_loss` there if another has taken it."""
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(_RENEW_SECONDS):
            try:
                store.renew()
            except LeaseLostError:
                on_loss()
            except (OSError, ClusterError):  # the next try may get through
                pass

    store.renew()
    keeper = threading.Thread(target=keep_renewing, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()


@contextlib.contextmanager
def holding_job(store: JobStore) -> Iterator[None]:
    """Hold the lease for a coordinator, send its log to the store, and record an error that ends the block.

    It is for a process that does nothing else, which ends on the spot if another coordinator takes the job.
    """
    logger.addHandler(_StoreHandler(store))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with renewing_lease(store, on_loss=lambda: os._exit(1)):
            try:
                yield
            except LeaseLostError:
                raise
            except Exception as error:
                _record_failure(store, error)
    finally:
        store.release()


def _record_failure(store: JobStore, error: Exception) -> None:
    summary = store.read_summary()
    if isinstance(error, InputError):
        logger.error("%s", error)
        summary.state = "failed"
        summary.error = redacted(str(error))
    else:
        logger.error("The coordinator failed", exc_info=error)
        summary.state = "interrupted"
        summary.error = (
            f"The coordinator failed. {type(error).__name__}: {brief(error)} See 'treetune logs {store.name}', "
            f"and go on with 'treetune resume {store.name}'."
        )
    summary.running = 0
    store.write_summary(summary)
