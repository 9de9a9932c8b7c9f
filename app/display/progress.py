"""How far a long piece of work has come, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress(what: str, has_a_terminal: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share that is done. It draws a bar, or else a line now and then."""
    if not has_a_terminal:
        yield _Lines(what).update
        return
    from rich.progress import Progress

    from treetune.display.console import make_console

    with Progress(console=make_console(), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=1)
        yield lambda share: bar.update(task, completed=share)


class _Lines:
    def __init__(self, what: str) -> None:
        self._what = what
        self._last_line_at = time.monotonic()

    def update(self, share: float) -> None:
        if time.monotonic() - self._last_line_at >= _SECONDS_BETWEEN_LINES and share < 1:
            self._last_line_at = time.monotonic()
            print(f"{self._what}: {share:.0%}", file=sys.stderr)
