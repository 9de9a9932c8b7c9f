"""What `treetune status` and `treetune jobs` print."""

from collections.abc import Sequence

from treetune.display.console import make_console, printable
from treetune.display.tables import ListedJob, jobs_table, print_results, standings_table
from treetune.display.wording import clock, introduction, progress_line, trial_counts
from treetune.search.job.records import JobSummary
from treetune.search.storage.job_store import ACTIVE_STATES

_UNFOLDED_WIDTH = 200


def print_status(summary: JobSummary) -> None:
    """Print what a job does, its state and warnings, and its models so far."""
    lines = [introduction(summary)] if summary.data.rows else []
    lines.append(_state_line(summary))
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    if summary.error:
        lines.append(f"Error: {summary.error}")
    console = make_console(stderr=False)
    console.print(printable("\n".join(lines)), soft_wrap=True)
    if summary.picks or summary.sweep:
        print_results(console, summary)
    elif any(family.trials for family in summary.families.values()):
        console.print(standings_table(summary))


def print_jobs(jobs: Sequence[ListedJob]) -> None:
    """Print a line for each job, given as when it was made, where it runs, and its summary."""
    console = make_console(stderr=False)
    if not console.is_terminal:
        console.width = _UNFOLDED_WIDTH  # a name that is piped on must stay whole
    console.print(jobs_table(jobs) if jobs else "There are no jobs.")


def _state_line(summary: JobSummary) -> str:
    if summary.state == "queued":
        return progress_line(summary, summary.seconds)
    if summary.state in ACTIVE_STATES:
        return f"{summary.state} | {progress_line(summary, summary.seconds)}"
    return f"{summary.state} | {clock(summary.seconds)} | trials: {trial_counts(summary)}"
