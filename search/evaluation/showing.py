"""An evaluation as sections, for the terminal and for a page."""

from collections.abc import Sequence
from itertools import groupby

from treetune.inputs.monotone import positive_class
from treetune.inputs.targets import with_positive
from treetune.models.explanation import Cell, Figure, Table
from treetune.models.metrics import error_name, metric_name
from treetune.models.report import Section, error_figure
from treetune.search.evaluation.curves import Classifier, decision_sections, shown_class
from treetune.search.evaluation.records import Difference, EvaluationSummary, ModelScores
from treetune.search.evaluation.scoring import Answered

_INTERVALS = "Intervals are at 95%, by a bootstrap in which every model gets the same resampled rows."
_PSI = "PSI is the population stability index: from 0.1 a column has shifted, and from 0.25 it has moved far."


def table_sections(summary: EvaluationSummary, most_columns: int | None = None) -> list[Section]:
    """Tabulate the errors, every metric, the slices, and each model's drift in at most so many columns."""
    sections = [_errors_section(summary), _metrics_section(summary)]
    for column, slices in groupby(summary.slices, key=lambda each: each.column):
        header = (column, "Rows", *(model.model for model in summary.models), *_difference_headings(summary))
        rows: tuple[tuple[Cell, ...], ...] = tuple(
            (each.value, each.rows, *map(error_figure, each.errors), *map(_difference_cell, each.differences))
            for each in slices
        )
        sections.append(
            Section(f"{_capitalised(error_name(summary.metric))} by {column}", tables=[Table("", header, rows)])
        )
    for _, alike in groupby(summary.models, key=lambda model: model.drift):
        sections += _drift_sections(list(alike), most_columns)
    return sections


def chart_sections(summary: EvaluationSummary, answered: Sequence[Answered], cost_ratio: float | None) -> list[Section]:
    """Draw the classifiers that have the first one's classes."""
    first = answered[0]
    target = first.model.saved.schema.target
    if not target.labels:
        return []
    positive = positive_class(with_positive(target, summary.positive)) if summary.positive else 1
    shown = shown_class(first.examples.y, len(target.labels), positive)
    classifiers = [
        Classifier(each.model.name, each.examples.y, each.predicted, each.model.saved.decision, shown)
        for each in answered
        if each.model.saved.problem.outputs == target.output_names
    ]
    ratio = cost_ratio or first.model.saved.decision.cost_ratio
    return decision_sections(classifiers, target.output_names[shown], ratio, f"the {summary.rows:,} rows")


def verdict(difference: Difference) -> str:
    """Say what a difference of errors amounts to."""
    return "within noise" if difference.is_noise else "better" if difference.value < 0 else "worse"


def _errors_section(summary: EvaluationSummary) -> Section:
    first = summary.models[0]
    header = ["Model", _capitalised(error_name(summary.metric)), "Interval"]
    if summary.models[1:]:
        header += [f"Less that of {first.model}", "Verdict"]
    rows = []
    for model in summary.models:
        cells: list[Cell] = [
            model.model,
            error_figure(model.error),
            Figure(" to ".join(map(error_figure, model.interval))),
        ]
        if summary.models[1:]:
            cells += [Figure(model.difference), verdict(model.difference)] if model.difference else [None, None]
        rows.append(tuple(cells))
    return Section(f"On {summary.rows:,} rows", tables=[Table("", tuple(header), tuple(rows), _INTERVALS)])


def _metrics_section(summary: EvaluationSummary) -> Section:
    models = summary.models
    rows: list[tuple[Cell, ...]] = [
        (
            metric_name(name),
            *(error_figure(model.scores[name]) for model in models),
            *(_difference_cell(model.differences[name]) for model in models[1:]),
        )
        for name in models[0].scores
    ]
    if any(model.threshold is not None for model in models):
        rows.append(("threshold", *(model.threshold for model in models), *[None] * len(models[1:])))
    notes = [f"The positive class is {summary.positive!r}."] if summary.positive else []
    notes += ["A star marks a difference whose interval does not hold 0."] if models[1:] else []
    header = ("Metric", *(model.model for model in models), *_difference_headings(summary))
    return Section("Every metric", tables=[Table("", header, tuple(rows), " ".join(notes))])


def _drift_sections(models: Sequence[ModelScores], most_columns: int | None) -> list[Section]:
    drift = models[0].drift
    if not drift:
        return []
    rows = tuple(
        (
            each.column,
            Figure(f"{each.psi:.3f}"),
            each.verdict,
            *(Figure(f"{share:.1%}") for share in (each.unfamiliar, each.missing_in_training, each.missing)),
        )
        for each in drift[:most_columns]
    )
    note = _PSI if len(rows) == len(drift) else f"{_PSI} These are the {len(rows)} of {len(drift)} that changed most."
    table = Table("", ("Column", "PSI", "Verdict", "Unfamiliar", "Missing then", "Missing now"), rows, note)
    return [Section(f"Drift from the training data of {', '.join(model.model for model in models)}", tables=[table])]


def _difference_headings(summary: EvaluationSummary) -> list[str]:
    first, *others = summary.models
    return [f"{model.model} less {first.model}" for model in others]


def _difference_cell(difference: Difference) -> Figure:
    return Figure(f"{'' if difference.is_noise else '* '}{difference}")


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
