"""Scoring any models on the same labelled rows, each read as that model's own training data was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.monotone import positive_class
from treetune.inputs.preparing.labelled import read_labelled
from treetune.inputs.profiles.drift import drift_of
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import RawTable, TableSource
from treetune.inputs.targets import target_shapes, with_positive
from treetune.models.metrics import COST, METRICS, ORACLE_ACCURACY, Array, Metric, metrics_beside
from treetune.models.predictor import Predictor
from treetune.search.evaluation.bootstrap import Resampled
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.evaluation.records import EvaluationSummary, ModelScores, Slice
from treetune.search.evaluation.slices import slices_by
from treetune.search.evaluation.training_rows import overlap_with_training
from treetune.search.job.metric_function import MetricFunction
from treetune.search.planning.judging import metric_for


@dataclass(frozen=True)
class Answered:
    """One model's predictions for the labelled rows.

    Args:
        model: Whose they are.
        table: The rows' cells. Of a folder of images, only their class.
        examples: The rows, as that model encodes them.
        predicted: Probabilities or values.
    """

    model: NamedModel
    table: RawTable
    examples: Examples
    predicted: Array

    def score(self, metric: Metric, rows: Array) -> float:
        """Score some of the rows, with the labels that the model itself gives."""
        return metric.scored(self.examples.y[rows], self.predicted[rows], self.model.saved.decision)


class Evaluator:
    """Several models' answers to the same labelled data.

    Raises:
        InputError: The data cannot be read, or the models predict different things.

    Attributes:
        answered: Each model's, in the order given.
    """

    def __init__(self, models: Sequence[NamedModel], data: TableSource) -> None:
        for model in models[1:]:
            _require_same_task(models[0], model)
        self._notes: list[str] = []
        self.answered = [self._answer(model, data) for model in models]
        if len({len(each.predicted) for each in self.answered}) > 1:
            raise InputError("The models take different cells of the target for gaps. Remove the rows that have none.")

    def summary(
        self,
        metric: str | MetricFunction | None = None,
        cost_ratio: float | None = None,
        positive: str | None = None,
        by: Sequence[str] = (),
    ) -> EvaluationSummary:
        """Score every model, and compare each with the first.

        Args:
            metric: What the errors are of. By default, that of the first model's search.
            cost_ratio: How many false alarms a missed positive costs. By default, as that search had it.
            positive: The class that F1 and the cost are about. By default, the first model's.
            by: Columns whose slices are scored too.
        """
        first = self.answered[0]
        target = with_positive(first.model.saved.schema.target, positive)
        label = target.output_names[positive_class(target)] if len(target.labels) == 2 else None
        if cost_ratio is None and metric in (None, COST):
            cost_ratio = first.model.saved.decision.cost_ratio
            metric = metric or _metric_of_search(first.model)
        own = [_own_metric(each, metric, cost_ratio, label) for each in self.answered]
        own[0].require_defined(target.names, target_shapes(first.examples.y), "given data")
        metrics = [[each for each in metrics_beside(main) if each.is_defined_for(first.examples.y)] for main in own]
        resampled = Resampled.of(partial(self._figures, own, metrics), np.arange(len(first.predicted)), self._n_outputs)
        warnings = list(dict.fromkeys(self._notes))
        names = [each.name for each in metrics[0]]
        return EvaluationSummary(
            metric=own[0].name,
            rows=len(first.predicted),
            positive=label,
            models=[self._scores(place, names, resampled, warnings) for place in range(len(self.answered))],
            slices=[each for column in by for each in self._slices(column, own)],
            warnings=warnings,
        )

    @property
    def _n_outputs(self) -> int:
        return int(self.answered[0].predicted.shape[1])

    def _answer(self, model: NamedModel, data: TableSource) -> Answered:
        schema = model.saved.schema
        rows = read_labelled(data, schema, self._notes)
        examples = rows.examples
        n_new = int((examples.y < 0).sum()) if schema.target.labels else 0
        if n_new:
            self._notes.append(f"{n_new:,} rows have a class that {model.name} does not know, and count as wrong.")
        return Answered(model, rows.table, examples, Predictor(model.saved).predict_encoded(examples.x))

    def _figures(self, own: Sequence[Metric], metrics: Sequence[Sequence[Metric]], rows: Array) -> Array:
        """Return each model's error on some rows, and then its scores."""
        return np.array(
            [
                [main.as_error(each.score(main, rows)), *(each.score(other, rows) for other in others)]
                for each, main, others in zip(self.answered, own, metrics, strict=True)
            ]
        )

    def _scores(self, place: int, names: Sequence[str], resampled: Resampled, warnings: list[str]) -> ModelScores:
        answered = self.answered[place]
        model = answered.model
        schema = model.saved.schema
        overlap = overlap_with_training(model, answered.examples)
        if overlap and overlap.is_beyond_chance:
            warnings.append(
                f"{overlap.n_rows:,} of the {len(answered.predicted):,} rows are training rows of {model.name}, "
                "so its error on new ones is likely higher. Give rows that no model has seen."
            )
        error, *scores = resampled.figures[place].tolist()
        differences = {name: resampled.difference(place, figure) for figure, name in enumerate(names, start=1)}
        return ModelScores(
            model=model.name,
            error=error,
            interval=resampled.interval(place, 0),
            scores=dict(zip(names, scores, strict=True)),
            threshold=model.saved.decision.threshold,
            difference=resampled.difference(place, 0) if place else None,
            differences=differences if place else {},
            training_rows=overlap.n_rows if overlap else None,
            drift=drift_of(schema, model.saved.profile, answered.examples.x) if isinstance(schema, TableSchema) else [],
        )

    def _slices(self, column: str, own: Sequence[Metric]) -> list[Slice]:
        first = self.answered[0]
        schema = first.model.saved.schema
        missing = (*(schema.missing if isinstance(schema, TableSchema) else ()), *first.table.dialect.missing)
        errors = partial(self._figures, own, [()] * len(own))
        slices = []
        for value, rows in slices_by(first.table, column, missing).items():
            resampled = Resampled.of(errors, rows, self._n_outputs) if own[1:] else None
            differences = [resampled.difference(place, 0) for place in range(1, len(own))] if resampled else []
            figures = errors(rows)[:, 0].tolist()
            slices.append(Slice(column=column, value=value, rows=len(rows), errors=figures, differences=differences))
        return slices


def _require_same_task(first: NamedModel, other: NamedModel) -> None:
    def task_of(model: NamedModel) -> str:
        problem = model.saved.problem
        return f"{listing(model.saved.schema.target.names)} ({problem.task}, from {problem.input_kind}s)"

    if task_of(first) != task_of(other):
        raise InputError(
            f"{first.name} predicts {task_of(first)}, and {other.name} {task_of(other)}. Evaluate them one at a time."
        )


def _metric_of_search(model: NamedModel) -> str | None:
    """Name the metric that a model was chosen by. No model holds a user's function, and a served one has no oracle."""
    name = model.job.store.read_summary().metric if model.job else (model.saved.provenance or {}).get("metric")
    return "accuracy" if name == ORACLE_ACCURACY else name if name in METRICS else None


def _own_metric(
    answered: Answered, metric: str | MetricFunction | None, cost_ratio: float | None, positive: str | None
) -> Metric:
    """Return the metric in terms of one model's own classes."""
    saved = answered.model.saved
    if metric == ORACLE_ACCURACY:
        raise InputError(f"A served model has no oracle, so it has no {ORACLE_ACCURACY}. Give --metric accuracy.")
    target = saved.schema.target
    index = with_positive(target, positive).positive if len(target.labels) == 2 else None
    return metric_for(metric, cost_ratio, replace(saved.problem, positive=1 if index is None else index))
