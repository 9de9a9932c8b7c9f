"""The lines that say what a job does, and how far it has come."""

import textwrap

from treetune.inputs.errors import listing
from treetune.search.job.records import DataSummary, JobSummary

_LISTED_COLUMNS = 60
_COLUMNS_WIDTH = 68


def introduction(summary: JobSummary) -> str:
    """Say what the job predicts, how each column was read, and what is searched."""
    data = summary.data
    task = f"{data.classes} classes" if data.classes else "regression"
    validation = f"{data.folds}-fold cross-validation" if data.folds > 1 else "held-out rows"
    lines = [f"Job {summary.job}: predicting {', '.join(data.targets)} ({task}) from {_source(data)}."]
    for kind in ("number", "category", "date", "text", "ignored"):
        lines += _column_lines(data, kind)
    lines += _aim_lines(summary, f"by {summary.metric} on {validation}")
    if data.positive is not None and (summary.cost_ratio or summary.metric == "f1"):
        costs = f" Missing it costs {summary.cost_ratio:g} false alarms." if summary.cost_ratio else ""
        lines.append(f"The positive class is {data.positive!r}.{costs}")
    lines += [summary.monotone.text] if summary.monotone else []
    return "\n".join(lines)


def clock(seconds: float) -> str:
    """Write a duration as M:SS or, from an hour on, as H:MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def trial_counts(summary: JobSummary) -> str:
    """Say how many trials are complete, and how many were pruned or failed, if any."""
    return ", ".join(f"{count} {state}" for state, count in summary.trials if count or state == "complete")


def progress_line(summary: JobSummary, elapsed: float) -> str:
    """Say how far an active job has come after `elapsed` seconds."""
    if summary.state == "queued":
        return "queued | waiting for room on the cluster"
    time = f"{clock(max(summary.budget - elapsed, 0))} left" if summary.budget else f"{clock(elapsed)} elapsed"
    if summary.activity:
        return f"{time} | {summary.activity}"
    if not summary.running and not any(count for _, count in summary.trials):
        return f"{time} | starting workers"
    return f"{time} | trials: {summary.running} running, {trial_counts(summary)}"


def _aim_lines(summary: JobSummary, judged: str) -> list[str]:
    design = summary.sweep_design
    if summary.refit_of:
        return [f"Refitting {summary.refit_of}, judged {judged}."]
    if not (summary.sweep and design):
        return [f"Searching {', '.join(summary.families)} {judged}."]
    values = listing([entry.value for entry in summary.sweep])
    return [f"Sweeping {design.parameter} over {values} {judged}.", design.settings_text]


def _source(data: DataSummary) -> str:
    if not data.image_shape:
        return f"{data.rows:,} rows"
    channels, height, width = data.image_shape
    return f"{data.rows:,} {'grey' if channels == 1 else 'colour'} images of {width} x {height}"


def _column_lines(data: DataSummary, kind: str) -> list[str]:
    names = [name for name, column_kind in data.columns.items() if column_kind == kind]
    if not names:
        return []
    described = [f"{name} [{data.readings[name]}]" if name in data.readings else name for name in names]
    wrapped = textwrap.wrap(listing(described, _LISTED_COLUMNS), _COLUMNS_WIDTH, break_on_hyphens=False)
    return [f"  {kind if index == 0 else '':10}{line}" for index, line in enumerate(wrapped)]
