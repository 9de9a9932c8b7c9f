"""The terminal's tables: of a job's families, of its models, of a sweep's values, and of all jobs."""

import time
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from treetune.display.console import printable
from treetune.display.wording import clock
from treetune.search.job.records import JobSummary
from treetune.search.results.leaderboard import Entry, Leaderboard, footnotes

ListedJob = tuple[float, str, JobSummary]
"""When a job was made, where it runs, and its summary."""


def standings_table(summary: JobSummary) -> Table:
    """Tabulate each family's trials and best model so far."""
    table = _empty_table(["family"], ["trials", f"best {_error_name(summary.metric)}", "params"])
    for name, family in summary.families.items():
        table.add_row(name, str(family.trials), _error_text(family.val_error), _count_text(family.params))
    return table


def values_table(summary: JobSummary) -> Table:
    """Tabulate a sweep's values with their figures so far."""
    from treetune.reports.cells import cell_text  # these import numpy, which a list of jobs does without
    from treetune.search.results.sweep_table import sweep_table

    assert summary.sweep is not None
    assert summary.sweep_design is not None
    cells = sweep_table(summary.sweep, summary.sweep_design, f"val {_error_name(summary.metric)}")
    table = _empty_table(["value"], [name.lower().replace(" ", "\n", 1) for name in cells.header[1:]])
    table.title = printable(summary.sweep_design.parameter)
    table.title_justify = "left"
    for row in cells.rows:
        table.add_row(*(printable(cell_text(cell)).replace(" ± ", "±") for cell in row))  # to fit 80 columns
    return table


def print_results(console: Console, summary: JobSummary) -> None:
    """Print the table of a job's models and that of its sweep, each with its footnotes, if it has them."""
    if summary.picks:
        _print_with_footnotes(console, leaderboard_table(summary), footnotes(summary))
    if summary.sweep and summary.sweep_design:
        from treetune.search.results.sweep_table import sweep_footnotes

        console.print()
        _print_with_footnotes(console, values_table(summary), sweep_footnotes(summary.sweep, summary.sweep_design))


def leaderboard_table(summary: JobSummary) -> Table:
    """Tabulate the picks, each family's best trial, and the baselines."""
    board = Leaderboard.of(summary)
    headers = [f"val\n{_error_name(summary.metric)}"]
    if board.is_tested:
        headers.append(f"test\n{_error_name(summary.metric)}")
    if board.has_accuracy:
        headers.append("test\naccuracy" if board.is_tested else "val\naccuracy")
    table = _empty_table(["", "model"], [*headers, "params"])
    for entry in board.picks:
        table.add_row(entry.name, *_entry_cells(board, entry), style="bold" if entry.name == "best" else None)
    table.add_section()
    for entry in board.family_bests:
        table.add_row("family best", *_entry_cells(board, entry))
    table.add_section()
    for entry in reversed(board.baselines):
        table.add_row("baseline", *_entry_cells(board, entry))
    return table


def jobs_table(jobs: Sequence[ListedJob]) -> Table:
    """Tabulate jobs, each with its least validation error."""
    table = _empty_table(["job", "where", "state", "made"], ["time", "trials", "best"])
    for made, place, summary in jobs:
        errors = [family.val_error for family in summary.families.values() if family.val_error is not None]
        errors += [pick.val_error for pick in summary.picks.values()]
        table.add_row(
            summary.job,
            place,
            summary.state,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(made)),
            clock(summary.seconds),
            str(summary.trials.complete + summary.trials.pruned),
            _error_text(min(errors, default=None)),
        )
    return table


def _print_with_footnotes(console: Console, table: Table, lines: Sequence[str]) -> None:
    console.print(table)
    for line in lines:
        console.print(printable(line), soft_wrap=True)


def _empty_table(text_headers: Sequence[str], number_headers: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in text_headers:
        table.add_column(header, justify="left", overflow="fold")
    for header in number_headers:
        table.add_column(header, justify="right", overflow="fold")
    return table


def _entry_cells(board: Leaderboard, entry: Entry) -> list[str]:
    cells = [entry.model, entry.mark + _error_text(entry.scores.val_error)]
    if board.is_tested:
        cells.append(_error_text(entry.scores.test_error))
    if board.has_accuracy:
        accuracy = board.accuracy(entry)
        cells.append("" if accuracy is None else f"{accuracy:.1%}")
    return [*cells, _count_text(entry.params)]


def _error_name(metric: str) -> str:
    from treetune.models.metrics import is_higher_better  # it imports numpy, which a list of jobs does without

    return f"1 - {metric}" if is_higher_better(metric) else metric


def _error_text(error: float | None) -> str:
    if error is None:
        return ""
    return f"{error:,.0f}" if error >= 10_000 else f"{error:#.4g}".rstrip(".")


def _count_text(count: int | None) -> str:
    return "" if count is None else f"{count:,}"
