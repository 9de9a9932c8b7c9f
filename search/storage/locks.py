"""Making the changes to one job, or to one registered name, take turns. A lock ends with its holder's process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from treetune.search.system.workspace import treetune_home

RequireLock = Callable[[], None]
"""Raises a `ClusterError` if the lock has run out, as that of a process which was suspended may."""


def home_locks() -> Path:
    """Return the folder of the home's locks. A job's own folder would be deleted with its lock held."""
    return treetune_home() / "locks"


@contextmanager
def file_lock(path: Path, what: str) -> Iterator[RequireLock]:
    """Hold the lock of one machine on `what`, once it is free."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        announce_wait(what)
        lock.acquire()
    try:
        yield lambda: None
    finally:
        lock.release()


def announce_wait(what: str) -> None:
    """Tell the user why nothing happens."""
    print(f"Waiting for another change to {what} to end...", file=sys.stderr)
