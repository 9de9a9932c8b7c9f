"""What the person at the terminal sees of jobs. Progress goes to stderr."""

import textwrap
import time
from collections.abc import Sequence
from typing import Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from treetune.inputs.errors import listing
from treetune.search.job.records import JobSummary, Scores
from treetune.search.storage.job_store import ACTIVE_STATES
from treetune.search.system.workspace import JobFolder

_SECONDS_BETWEEN_LINES = 10
_UNFOLDED_WIDTH = 200
_LISTED_COLUMNS = 60
_INTRODUCTION_WIDTH = 68


def make_console(quiet: bool = False, stderr: bool = True) -> Console:
    """Markup is off, so that a column called "[red]" is printed as that."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, quiet=quiet)


def printable(text: str) -> str:
    """Users' text without the control characters that would steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class SearchDisplay:
    """A live panel on a terminal; otherwise a line now and then."""

    def __init__(self, quiet: bool = False) -> None:
        self._opened = time.time()
        self._console = make_console(quiet)
        interactive = self._console.is_terminal and not quiet
        self._live = Live(console=self._console, transient=True, auto_refresh=False) if interactive else None
        self._introduced = self._stopping = False
        self._n_warned, self._last_line = 0, time.time()
        self._last_news = (-1.0, 0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def update(self, summary: JobSummary) -> None:
        if not self._introduced and summary.data.rows:
            self._introduced = True
            self._say(_introduction(summary))
        self._warn(summary)
        if summary.state == "cancelled" and not self._stopping:
            self._stopping = True
            self._say("Stopping, and making the picks from the finished trials. Ctrl-C again ends it at once.")
        if summary.seconds != self._last_news[0]:
            self._last_news = summary.seconds, time.time()
        elapsed = summary.seconds + (time.time() - self._last_news[1] if summary.state != "queued" else 0)
        if self._live:
            self._live.start()
            self._live.update(_panel(summary, elapsed), refresh=True)
        elif time.time() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.time()
            leaders = [f"{name} {f.val_error:.5g}" for name, f in summary.families.items() if f.val_error is not None]
            self._say(" | ".join([_status(summary, elapsed), *leaders]))

    def finish(self, summary: JobSummary) -> None:
        self.__exit__()
        self._warn(summary)
        counts = _counts(summary)
        self._say(f"\nJob {summary.job} {summary.state} after {_clock(summary.seconds)}. Trials: {counts}.")
        if summary.picks:
            self._console.print(_leaderboard(summary))
        report = JobFolder.named(summary.job).report
        if report.exists() and report.stat().st_mtime >= self._opened:  # not that of a local job of the same name
            self._say(f"Report: {report}")
        if summary.promoted:
            self._say(f"The best pick is now {summary.promoted}")

    def suggest_commands(self, summary: JobSummary) -> None:
        if summary.picks:
            job, model = summary.job, summary.promoted or summary.job
            explained = f"{job}:readable" if "readable" in summary.picks else job
            commands = [f"predict {model} NEW_DATA", f"explain {explained} --out {job}.html"]
            commands += [] if summary.promoted else [f"promote {job} --as {job}"]
            self._say("\n  treetune ".join(["Next:", *commands, "ui"]))

    def _warn(self, summary: JobSummary) -> None:
        for warning in summary.warnings[self._n_warned :]:
            self._say(f"Warning: {warning}", "yellow")
        self._n_warned = len(summary.warnings)

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)


def print_status(summary: JobSummary) -> None:
    console = make_console(stderr=False)
    is_active = summary.state in ACTIVE_STATES
    progress = (
        _status(summary, summary.seconds) if is_active else f"{_clock(summary.seconds)} | trials: {_counts(summary)}"
    )
    lines = [_introduction(summary)] if summary.data.rows else []
    lines += [progress if summary.state == "queued" else f"{summary.state} | {progress}"]
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    lines += [f"Error: {summary.error}"] if summary.error else []
    console.print(printable("\n".join(lines)), soft_wrap=True)
    if summary.picks or any(family.trials for family in summary.families.values()):
        console.print(_leaderboard(summary) if summary.picks else _standings(summary))


def print_jobs(jobs: Sequence[tuple[float, str, JobSummary]]) -> None:
    """Each as when it was made, where it runs, and its summary."""
    table = _table("job", "where", "state", "made", "time", "trials", "best", n_text=4)
    for made, place, summary in jobs:
        errors = [family.val_error for family in summary.families.values() if family.val_error is not None]
        errors += [pick.val_error for pick in summary.picks.values()]
        cells = [time.strftime("%Y-%m-%d %H:%M", time.localtime(made)), _clock(summary.seconds)]
        cells += [str(summary.trials.complete + summary.trials.pruned), _error(min(errors, default=None))]
        table.add_row(summary.job, place, summary.state, *cells)
    console = make_console(stderr=False)
    if not console.is_terminal:
        console.width = _UNFOLDED_WIDTH  # a name that is piped on must stay whole
    console.print(table if jobs else "There are no jobs.")


def _introduction(summary: JobSummary) -> str:
    data = summary.data
    task = f"{data.classes} classes" if data.classes else "regression"
    validation = f"{data.folds}-fold cross-validation" if data.folds > 1 else "held-out rows"
    source = f"{data.rows:,} rows"
    if data.image_shape:
        channels, height, width = data.image_shape
        source = f"{data.rows:,} {'grey' if channels == 1 else 'colour'} images of {width} x {height}"
    lines = [f"Job {summary.job}: predicting {', '.join(data.targets)} ({task}) from {source}."]
    for kind in ("number", "category", "date", "ignored"):
        names = [name for name, own in data.columns.items() if own == kind]
        described = [f"{name} [{data.readings[name]}]" if name in data.readings else name for name in names]
        if described:
            wrapped = textwrap.wrap(listing(described, _LISTED_COLUMNS), _INTRODUCTION_WIDTH, break_on_hyphens=False)
            lines += [f"  {'' if place else kind:10}{line}" for place, line in enumerate(wrapped)]
    return "\n".join([*lines, f"Searching {', '.join(summary.families)} by {summary.metric} on {validation}."])


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _counts(summary: JobSummary) -> str:
    return ", ".join(f"{count} {state}" for state, count in summary.trials if count or state == "complete")


def _status(summary: JobSummary, elapsed: float) -> str:
    if summary.state == "queued":
        return "queued | waiting for room on the cluster"
    clock = f"{_clock(max(summary.budget - elapsed, 0))} left" if summary.budget else f"{_clock(elapsed)} elapsed"
    if not summary.running and not any(count for _, count in summary.trials):
        return f"{clock} | starting workers"
    return f"{clock} | trials: {summary.running} running, {_counts(summary)}"


def _error_name(summary: JobSummary) -> str:
    from treetune.models.metrics import get_metric

    return f"1 - {summary.metric}" if get_metric(summary.metric).higher_is_better else summary.metric


def _table(*headers: str, n_text: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if place < n_text else "right", overflow="fold")
    return table


def _error(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 10_000 else f"{value:#.4g}".rstrip(".")


def _count(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def _standings(summary: JobSummary) -> Table:
    table = _table("family", "trials", f"best {_error_name(summary)}", "params", n_text=1)
    for name, family in summary.families.items():
        table.add_row(name, str(family.trials), _error(family.val_error), _count(family.params))
    return table


def _panel(summary: JobSummary, elapsed: float) -> Group:
    bar, tables = ProgressBar(summary.budget, elapsed, width=60), [_standings(summary)] if summary.families else []
    return Group(Text(), bar, Text(), Text(_status(summary, elapsed)), *tables)


def _leaderboard(summary: JobSummary) -> Table:
    best = summary.picks["best"]
    tested, classifies = best.test_error is not None, best.val_accuracy is not None
    split = "test" if tested else "val"
    headers = [f"val\n{_error_name(summary)}", *([f"test\n{_error_name(summary)}"] if tested else [])]
    table = _table("", "model", *headers, *([f"{split}\naccuracy"] if classifies else []), "params", n_text=2)

    def add(label: str, model: str, scores: Scores, params: int | None = None) -> None:
        accuracy = scores.test_accuracy if tested else scores.val_accuracy
        cells = [_error(scores.val_error), *([_error(scores.test_error)] if tested else [])]
        cells += ["" if accuracy is None else f"{accuracy:.1%}"] if classifies else []
        table.add_row(label, model, *cells, _count(params), style="bold" if label == "best" else None)

    for name, pick in summary.picks.items():
        alone = f"{pick.family} #{pick.trials[0]}"
        n_models = len(pick.trials) * summary.data.folds
        add(name, f"ensemble of {n_models}" if pick.family == "ensemble" else alone, pick, pick.params)
    table.add_section()
    for name, family in summary.families.items():
        if family.val_error is not None:
            add(
                "family best",
                f"{name} #{family.best_trial}",
                Scores(val_error=family.val_error),
                family.params,
            )
    table.add_section()
    for name, scores in reversed(summary.baselines.items()):
        add("baseline", name, scores)
    return table
