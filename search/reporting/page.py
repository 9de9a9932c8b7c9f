"""report.html: what a search found, beside the baselines. It is made within the budget, so it imports no torch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treetune.inputs.dataset import Dataset
from treetune.models.explanation import Cell, Figure, Table, counted
from treetune.reports.cells import error_figure
from treetune.reports.report_page import Section, as_html
from treetune.search.job.records import JobSummary, Scores, TrialRecord
from treetune.search.reporting.errors import errors_section
from treetune.search.reporting.families import growth_section, heads_section
from treetune.search.reporting.trials import TrialCharts, error_name
from treetune.search.results.baseline_models import CART_LEAVES
from treetune.search.system.workspace import JobFolder

logger = logging.getLogger(__name__)

_BASELINES = {
    "boosted": "boosted trees",
    "cart": f"CART, ≤{CART_LEAVES[-1]} leaves",
    "linear": "linear model",
    "constant": "constant",
}
_FEW_OUTPUTS = 7
_RIVALS = {"best": "`best`", "boosted": "boosted trees", "cart": "CART", "linear": "the linear model"}


def render_report(
    folder: JobFolder,
    summary: JobSummary,
    records: Sequence[TrialRecord],
    dataset: Dataset,
    artifacts: Mapping[int, dict[str, Any]],
) -> str:
    """`artifacts` are each trial's JSON documents, by its number. A job with no picks also gets a page."""
    trials = TrialCharts(summary, records, dataset.problem)
    makers: dict[str, Callable[[], Section | None]] = {
        "Picks": lambda: _picks_section(summary),
        "Warnings": lambda: _warnings_section(summary),
        "The front": trials.fronts,
        "Progress": trials.progress,
        "Errors": lambda: errors_section(folder, summary, dataset),
        "Heads": lambda: heads_section(trials.complete),
        "Growth": lambda: growth_section(trials.scored, artifacts),
        "Structure": trials.effects,
    }
    sections = []
    for title, make in makers.items():
        try:
            sections.append(make())
        except Exception as error:  # the rest of the page is still worth having
            logger.exception("The report's section %r failed", title)
            sections.append(Section(title, warnings=[f"This part could not be made. {type(error).__name__}: {error}"]))
    return as_html(f"Search {summary.job}", _overview(summary, dataset), [s for s in sections if s is not None])


def _overview(summary: JobSummary, dataset: Dataset) -> list[str]:
    problem, counts = dataset.problem, summary.trials
    if problem.image_shape:
        data = f"{problem.n_rows:,} images of {problem.image_shape[2]} by {problem.image_shape[1]}"
    else:
        data = f"{problem.n_rows:,} rows of {counted(len(problem.features), 'column')}"
    classes = f" ({problem.n_outputs} classes)" if problem.task == "classification" else ""
    split = f"{dataset.n_folds} folds" if dataset.n_folds > 1 else f"{len(dataset.validation_rows(0)):,} held out"
    stopped = f" The job was {summary.state}." if summary.state in ("cancelled", "interrupted") else ""
    return [
        f"Predicting {', '.join(summary.data.targets)}{classes} from {data}, validated on {split}. "
        f"Trials: {counts.complete} complete, {counts.pruned} pruned, {counts.failed} failed.{stopped}"
    ]


def _warnings_section(summary: JobSummary) -> Section:
    warnings = [*filter(None, [summary.error]), *summary.warnings]
    return Section("Warnings", [] if warnings else ["None, about the data or the search."], warnings=warnings)


def _picks_section(summary: JobSummary) -> Section:
    everything: list[Scores] = [*summary.picks.values(), *summary.baselines.values()]
    if not everything:
        return Section("Picks", ["The search made no model."])
    tested = all(scores.test_error is not None for scores in everything)
    classifies, error = everything[0].val_accuracy is not None, error_name(summary.metric)

    def shown_error(scores: Scores) -> float:
        return scores.test_error if tested and scores.test_error is not None else scores.val_error

    def cells(scores: Scores) -> list[Cell]:
        accuracy = scores.test_accuracy if tested else scores.val_accuracy
        best = shown_error(summary.picks["best"]) if "best" in summary.picks else 0
        return [
            error_figure(scores.val_error),
            *([error_figure(shown_error(scores))] if tested else []),
            Figure(f"{shown_error(scores) / best - 1:+.1%}") if best and scores is not summary.picks["best"] else None,
            *([None if accuracy is None else Figure(f"{accuracy:.1%}")] if classifies else []),
        ]

    rows: list[tuple[Cell, ...]] = []
    for name, pick in summary.picks.items():
        model = f"{pick.family} #{pick.trials[0]}"
        if pick.family == "ensemble":
            model = f"ensemble of {len(pick.trials) * summary.data.folds}"
        rows.append((name, model, *cells(pick), pick.params, pick.leaves, pick.latency_ms or None))
    for name in sorted(summary.baselines, key=lambda name: shown_error(summary.baselines[name])):
        rows.append(("baseline", _BASELINES.get(name, name), *cells(summary.baselines[name]), None, None, None))
    split = "Test" if tested else "Validation"
    header = ["Pick", "Model", f"Validation {error}", *([f"Test {error}"] if tested else []), "Against best"]
    header += [*([f"{split} accuracy"] if classifies else []), "Params", "Leaves", "ms a row"]
    note = (
        "The baselines are scikit-learn's, on the same split, with little tuning and a few seconds between them. The "
        "picks were chosen on the validation rows, which flatters them there"
        + (", and then scored once on the test data." if tested else ". Give `--test` for a fair comparison.")
    )
    if "boosted" in summary.baselines and (summary.data.classes or len(summary.data.targets)) > _FEW_OUTPUTS:
        note += " With so many outputs, boosting gets few rounds here, and would do better with more."
    errors = {name: shown_error(scores) for name, scores in {**summary.picks, **summary.baselines}.items()}
    price = _price_of_being_readable(errors, f"{split.lower()} {error}")
    return Section("Picks and baselines", price, tables=[Table("", tuple(header), tuple(rows), note)])


def _price_of_being_readable(errors: Mapping[str, float], what: str) -> list[str]:
    if "readable" not in errors:
        return []
    changes = {words: errors["readable"] / errors[name] - 1 for name, words in _RIVALS.items() if errors.get(name)}
    comparisons = [
        f"{abs(change):.1%} {'above' if change > 0 else 'below'} {words}"
        if abs(change) >= 5e-4
        else f"level with {words}"
        for words, change in changes.items()
    ]
    price = f"The price of being readable: the `readable` tree's {what} is {error_figure(errors['readable'])}"
    return [f"{price}. That is {'; '.join(comparisons)}." if comparisons else f"{price}."]
