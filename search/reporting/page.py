"""report.html: what a search found, beside the baselines. It is made within the budget, so it imports no torch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from treetune.inputs.dataset import Dataset
from treetune.models.explanation import counted
from treetune.models.registry import FAMILIES
from treetune.models.report import Section
from treetune.reports.report_page import as_html
from treetune.search.job.records import JobSummary, TrialRecord
from treetune.search.reporting.decisions import decisions_sections
from treetune.search.reporting.effects import effects_sections
from treetune.search.reporting.errors import errors_sections
from treetune.search.reporting.families import family_label, family_sections
from treetune.search.reporting.front import front_sections
from treetune.search.reporting.picks import picks_sections
from treetune.search.reporting.progress import progress_sections
from treetune.search.reporting.sweep import sweep_sections
from treetune.search.reporting.trials import TrialCharts
from treetune.search.system.workspace import JobFolder

logger = logging.getLogger(__name__)


def render_report(
    folder: JobFolder,
    summary: JobSummary,
    records: Sequence[TrialRecord],
    dataset: Dataset,
    artifacts: Mapping[int, dict[str, Any]],
) -> str:
    """Write a job's report as one HTML page. A job with no picks also gets one.

    Args:
        folder: Where the trials' validation predictions are.
        summary: The job's result.
        records: All of its trials that have ended.
        dataset: What they were trained and validated on.
        artifacts: Each trial's JSON documents, by its number.
    """
    trials = TrialCharts(summary, records)
    sections = _guarded("The sweep", partial(sweep_sections, summary))
    sections += _guarded("Picks", partial(picks_sections, summary))
    is_poor = any(warning.kind == "quality" for warning in summary.warning_details)
    sections.insert(0 if is_poor else len(sections), _warnings_section(summary))
    sections += _guarded("The front", partial(front_sections, trials, summary.job))
    sections += _guarded("Progress", partial(progress_sections, trials))
    sections += _guarded("Errors", partial(errors_sections, folder, summary, dataset))
    sections += _guarded("Decisions", partial(decisions_sections, folder, summary, dataset))
    for name in FAMILIES:
        sections += _guarded(family_label(name), partial(family_sections, name, trials.scored, artifacts))
    if not (summary.sweep or summary.refit_of):
        sections += _guarded("Structure", partial(effects_sections, trials, dataset.problem))
    return as_html(
        f"{'Refit' if summary.refit_of else 'Search'} {summary.job}", [_overview(summary, dataset)], sections
    )


def _guarded(title: str, make: Callable[[], list[Section]]) -> list[Section]:
    """Return what `make` makes or, if it fails, a section called `title` that says so."""
    try:
        return make()
    except Exception as error:  # the rest of the page is still worth having
        logger.exception("The report's section %r failed", title)
        return [Section(title, warnings=[f"This part could not be made. {type(error).__name__}: {error}"])]


def _overview(summary: JobSummary, dataset: Dataset) -> str:
    problem = dataset.problem
    counts = summary.trials
    if problem.image_shape:
        _, height, width = problem.image_shape
        data = f"{problem.n_rows:,} images of {width} by {height}"
    else:
        data = f"{problem.n_rows:,} rows of {counted(len(problem.features), 'column')}"
    classes = f" ({problem.n_outputs} classes)" if problem.task == "classification" else ""
    split = f"{dataset.n_folds} folds" if dataset.n_folds > 1 else f"{len(dataset.validation_rows(0)):,} held out"
    stopped = f" The job was {summary.state}." if summary.state in ("cancelled", "interrupted") else ""
    return (
        f"Predicting {', '.join(summary.data.targets)}{classes} from {data}, validated on {split}. "
        f"Trials: {counts.complete} complete, {counts.pruned} pruned, {counts.failed} failed.{stopped}"
    )


def _warnings_section(summary: JobSummary) -> Section:
    warnings = [summary.error, *summary.warnings] if summary.error else summary.warnings
    if not warnings:
        return Section("Warnings", ["None, about the data or the search."])
    return Section("Warnings", warnings=warnings)
