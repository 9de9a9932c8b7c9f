"""From what a user calls some models to their evaluation, which can show itself."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from pydantic import PrivateAttr

from treetune.inputs.errors import InputError
from treetune.inputs.tables import TableSource
from treetune.models.report import Section
from treetune.reports.explanation_text import table_lines
from treetune.reports.pages import as_frame
from treetune.reports.report_page import as_html
from treetune.search.control.references import ModelReference, find_model
from treetune.search.evaluation.records import EvaluationSummary
from treetune.search.evaluation.scoring import Evaluator
from treetune.search.evaluation.showing import chart_sections, table_sections
from treetune.search.job.metric_function import MetricFunction
from treetune.search.job.spec import make_spec
from treetune.search.planning.judging import as_loss, check_metric

_DRIFTS_IN_A_TERMINAL = 10


class Evaluation(EvaluationSummary):
    """Some models' scores on the same labelled rows: the fields of `treetune evaluate --json`, as attributes.

    `print` shows its tables, and a notebook its page.
    """

    _charts: list[Section] = PrivateAttr(default=[])

    def scores(self) -> pd.DataFrame:
        """Return each model's error and its score by every metric, with a row for each model."""
        rows = [{"error": model.error, **model.scores} for model in self.models]
        return pd.DataFrame(rows, index=pd.Index([model.model for model in self.models], name="model"))

    def as_html(self) -> str:
        """Draw it as one HTML page, which has no script and needs no other file."""
        errors, *others = table_sections(self)
        warnings = [Section("Warnings", warnings=self.warnings)] if self.warnings else []
        title = f"Evaluation of {', '.join(model.model for model in self.models)}"
        return as_html(title, [], [*warnings, errors, *self._charts, *others])

    def __str__(self) -> str:
        sections = table_sections(self, _DRIFTS_IN_A_TERMINAL)
        blocks = [[section.title, *table_lines(table)[1:]] for section in sections for table in section.tables]
        return "\n\n".join("\n".join(line.replace("\n", "\\n") for line in block) for block in blocks)

    def __repr__(self) -> str:
        errors = ", ".join(f"{model.model} {model.error:.4g}" for model in self.models)
        return f"<Evaluation by {self.metric} on {self.rows:,} rows: {errors}>"

    def _repr_html_(self) -> str:
        return as_frame(self.as_html())


def evaluate_models(
    references: Sequence[ModelReference],
    data: TableSource,
    by: Sequence[str],
    metric: str | Callable[..., float] | None,
    cost_ratio: float | None,
    positive: Any,
) -> Evaluation:
    """Score models on labelled data. The arguments are those of `treetune.evaluate`."""
    if not references:
        raise InputError("Name at least one model to evaluate.")
    settings = make_spec({"metric": metric, "cost_ratio": cost_ratio, "positive": positive})
    if settings.metric is not None and settings.cost_ratio is not None:
        check_metric(settings.metric, settings.cost_ratio)
    models = [find_model(reference, f"model {place}") for place, reference in enumerate(references, start=1)]
    evaluator = Evaluator(models, data)
    judge = settings.metric
    if isinstance(judge, MetricFunction):
        judge = as_loss(judge, models[0].saved.problem, evaluator.answered[0].examples.y)
    summary = evaluator.summary(judge, settings.cost_ratio, settings.positive, by)
    evaluation = Evaluation(**dict(summary))
    evaluation._charts = chart_sections(summary, evaluator.answered, settings.cost_ratio)
    return evaluation
