"""A search as it runs and ends, on stderr."""

import time
from contextlib import ExitStack
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from treetune.display.console import make_console, printable
from treetune.display.progress import showing_reading
from treetune.display.tables import print_results, standings_table, values_table
from treetune.display.wording import clock, introduction, progress_line, trial_counts
from treetune.models.registry import family_picks
from treetune.search.job.records import JobSummary
from treetune.search.system.workspace import JobFolder

_SECONDS_BETWEEN_LINES = 10


class SearchDisplay:
    """A search's progress: a live panel on a terminal, and otherwise a line now and then.

    Use it as a context manager, which takes the panel down.

    Args:
        quiet: Whether to print nothing at all.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._console = make_console(quiet)
        is_interactive = self._console.is_terminal and not quiet
        self._live = Live(console=self._console, transient=True, auto_refresh=False) if is_interactive else None
        self._opened_at = time.time()
        self._last_line_at = self._opened_at
        self._reported_seconds: float | None = None
        self._reported_at = self._opened_at
        self._has_introduced = False
        self._has_announced_stop = False
        self._shown_warnings: set[str] = set()
        self._until_the_job_begins = ExitStack()

    def __enter__(self) -> Self:
        if not self._console.quiet:
            self._until_the_job_begins.enter_context(showing_reading())
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_panel()

    def update(self, summary: JobSummary) -> None:
        """Show the job's latest summary, and say once whatever is new in it."""
        self._until_the_job_begins.close()
        if summary.data.rows and not self._has_introduced:
            self._has_introduced = True
            self._say(introduction(summary))
        self._say_new_warnings(summary)
        if summary.state == "cancelled" and not self._has_announced_stop:
            self._has_announced_stop = True
            self._say("Stopping, and making the picks from the finished trials. Ctrl-C again ends it at once.")
        elapsed = self._elapsed(summary)
        if self._live:
            self._live.start()
            self._live.update(_panel(summary, elapsed), refresh=True)
        elif time.time() - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self._last_line_at = time.time()
            self._say(_plain_line(summary, elapsed))

    def finish(self, summary: JobSummary) -> None:
        """Take the panel down, and print how the job ended, its leaderboard and where its report is."""
        self._close_panel()
        self._say_new_warnings(summary)
        duration = clock(summary.seconds)
        self._say(f"\nJob {summary.job} {summary.state} after {duration}. Trials: {trial_counts(summary)}.")
        print_results(self._console, summary)
        report = JobFolder.named(summary.job).report
        if report.exists() and report.stat().st_mtime >= self._opened_at:  # not that of a local job of the same name
            self._say(f"Report: {report}")
        if summary.promoted:
            self._say(f"The best pick is now {summary.promoted}")

    def suggest_commands(self, summary: JobSummary) -> None:
        """Print what to run next, if the job made a model. The families' own picks are the ones to explain."""
        if not summary.picks:
            return
        job = summary.job
        own_picks = [name for name in family_picks() if name in summary.picks]
        commands = [f"predict {summary.promoted or job} NEW_DATA"]
        commands += [f"explain {job}:{pick} --out {job}-{pick}.html" for pick in own_picks]
        if not own_picks:
            commands.append(f"explain {job} --out {job}.html")
        if not summary.promoted and not summary.is_guessing(summary.picks["best"]):
            commands.append(f"promote {job} --as {job}")
        self._say("\n  treetune ".join(["Next:", *commands, f"ui {job}"]))

    def _elapsed(self, summary: JobSummary) -> float:
        """Return the job's seconds, counted on from when it last reported them, so that the clock keeps moving."""
        if summary.seconds != self._reported_seconds:
            self._reported_seconds = summary.seconds
            self._reported_at = time.time()
        if summary.state == "queued":
            return summary.seconds
        return summary.seconds + (time.time() - self._reported_at)

    def _say_new_warnings(self, summary: JobSummary) -> None:
        # They are told apart by their text, since a resumed job drops some and adds others in their place.
        for warning in summary.warnings:
            if warning not in self._shown_warnings:
                self._shown_warnings.add(warning)
                self._say(f"Warning: {warning}", "yellow")

    def _close_panel(self) -> None:
        self._until_the_job_begins.close()
        if self._live:
            self._live.stop()

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)


def _panel(summary: JobSummary, elapsed: float) -> Group:
    bar = ProgressBar(summary.budget, elapsed, width=60)
    parts: list[RenderableType] = [Text(), bar, Text(), Text(progress_line(summary, elapsed))]
    if summary.sweep:
        parts.append(values_table(summary))
    elif summary.families:
        parts.append(standings_table(summary))
    return Group(*parts)


def _plain_line(summary: JobSummary, elapsed: float) -> str:
    parts = [progress_line(summary, elapsed)]
    for name, family in summary.families.items():
        if family.val_error is not None:
            parts.append(f"{name} {family.val_error:.5g}")
    return " | ".join(parts)
