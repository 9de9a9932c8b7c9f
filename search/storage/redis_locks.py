"""The locks of a cluster. One whose holder has died runs out after a lease's time."""

import contextlib
import threading
from collections.abc import Iterator

import redis
from redis.lock import Lock

from treetune.search.errors import ClusterError
from treetune.search.storage.locks import RequireLock, announce_wait
from treetune.search.system.redaction import brief

_RENEW_SECONDS = 2.0


@contextlib.contextmanager
def renewed_lock(lock: Lock, what: str) -> Iterator[RequireLock]:
    """Hold `lock` on `what`, once it is free, and renew it from a thread."""
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(_RENEW_SECONDS):
            with contextlib.suppress(redis.RedisError):  # the next try may get through
                lock.reacquire()

    def require() -> None:
        with _as_cluster_errors(what):
            lock.reacquire()

    with _as_cluster_errors(what):
        if not lock.acquire(blocking=False):
            announce_wait(what)
            lock.acquire()
    keeper = threading.Thread(target=keep_renewing, daemon=True)
    keeper.start()
    try:
        yield require
    finally:
        done.set()
        keeper.join()
        with contextlib.suppress(redis.RedisError):
            lock.release()


@contextlib.contextmanager
def _as_cluster_errors(what: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise ClusterError(
            f"The lock on {what} was lost, so the change is not made. {brief(error)} Try again."
        ) from None
