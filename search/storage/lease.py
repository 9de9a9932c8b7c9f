"""What surrounds a coordinator, wherever it runs: its lease, its log, and a last word if it fails."""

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
    done = threading.Event()

    def keep() -> None:
        while not done.wait(_RENEW_SECONDS):
            try:
                store.renew()
            except LeaseLostError:
                on_loss()
            except (OSError, ClusterError):  # the next try may get through
                pass

    store.renew()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()


@contextlib.contextmanager
def holding_job(store: JobStore) -> Iterator[None]:
    """For a process that does nothing else: it ends on the spot if another coordinator takes the job."""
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
        summary.state, summary.error = "failed", redacted(str(error))
    else:
        logger.error("The coordinator failed", exc_info=error)
        summary.state = "interrupted"
        summary.error = (
            f"The coordinator failed. {type(error).__name__}: {brief(error)} See 'treetune logs {store.name}', "
            f"and go on with 'treetune resume {store.name}'."
        )
    summary.running = 0
    store.write_summary(summary)
