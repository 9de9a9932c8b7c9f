"""How far a long piece of work has come, on stderr. Work that takes under two seconds shows nothing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treetune.display.console import make_console, printable
from treetune.inputs.files.progress import Step, following

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_FRAMES = 0.2

Look = Callable[[], tuple[str, float | None] | None]
"""Says what is being done and what share of it is, if that is known; or None if there is nothing to show."""


@contextmanager
def showing_progress(what: str, has_a_terminal: bool, by_steps: bool = False) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share that is done. With `by_steps`, this thread's steps are shown instead."""
    done = 0.0
    shown_from = time.monotonic() + _QUIET_SECONDS

    def hear(share: float) -> None:
        nonlocal done
        done = share

    def look() -> tuple[str, float | None] | None:
        if by_steps:
            return _state_of(step)
        return (what, done) if time.monotonic() > shown_from else None

    with following() as step, _showing(look, has_a_terminal):
        yield hear


@contextmanager
def showing_reading() -> Iterator[None]:
    """Show the steps of whatever this thread reads."""
    with following() as step, _showing(lambda: _state_of(step), sys.stderr.isatty()):
        yield


def _state_of(step: Step) -> tuple[str, float | None] | None:
    if time.monotonic() < step.reading_since + _QUIET_SECONDS or 0 < step.n_items == step.n_done:
        return None
    return step.name, step.n_done / step.n_items if step.n_items else None


@contextmanager
def _showing(look: Look, has_a_terminal: bool) -> Iterator[None]:
    over = threading.Event()
    shower = threading.Thread(target=_draw_a_bar if has_a_terminal else _print_lines, args=[look, over], daemon=True)
    shower.start()
    try:
        yield
    finally:
        over.set()
        shower.join()


def _print_lines(look: Look, over: threading.Event) -> None:
    while not over.wait(_SECONDS_BETWEEN_FRAMES):
        if state := look():
            what, share = state
            print(printable(what) + ("..." if share is None else f": {share:.0%}"), file=sys.stderr)
            over.wait(_SECONDS_BETWEEN_LINES)


def _draw_a_bar(look: Look, over: threading.Event) -> None:
    while not look():
        if over.wait(_SECONDS_BETWEEN_FRAMES):
            return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=make_console(), transient=True, redirect_stdout=False) as bar:
        bar.add_task("", total=None)
        (task,) = bar.tasks
        while not over.is_set():
            if state := look():
                what, share = state
                task.total = None if share is None else 1
                bar.update(task.id, description=printable(what), completed=share or 0)
            over.wait(_SECONDS_BETWEEN_FRAMES)
