"""What the reader is doing just now, for a display that looks from another thread."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass
class Step:
    """A part of the work, and how many of its items are done, if it counts them."""

    name: str = ""
    n_done: int = 0
    n_items: int = 0
    reading_since: float = math.inf
    """When the first step began, by `time.monotonic`."""


_step: ContextVar[Step | None] = ContextVar("step", default=None)


@contextmanager
def following() -> Iterator[Step]:
    """Yield a `Step` that is kept up to date with what this thread reads."""
    step = Step()
    token = _step.set(step)
    try:
        yield step
    finally:
        _step.reset(token)


def begin(name: str, n_items: int = 0) -> Step:
    """Tell whoever follows that a step begins."""
    step = _step.get() or Step()
    step.reading_since = min(step.reading_since, time.monotonic())
    step.name = name
    step.n_done = 0
    step.n_items = n_items
    return step


def counting(name: str, items: Collection[Item]) -> Iterator[Item]:
    """Yield the items of a step, and count them as done."""
    step = begin(name, len(items))
    for item in items:
        yield item
        step.n_done += 1
