"""Whether a model may take a champion's place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from treetune.inputs.errors import InputError, listing
from treetune.inputs.monotone import Promise
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.targets import Target
from treetune.models.metrics import COST, ORACLE_ACCURACY, is_higher_better
from treetune.models.saved import SavedModel
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.evaluation.records import Difference, EvaluationSummary
from treetune.search.evaluation.scoring import Evaluator
from treetune.search.job.metric_function import MetricFunction
from treetune.search.job.records import Scores
from treetune.search.results.margins import standard_deviation

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_METRIC = "treetune.metric"
_ERROR = "treetune.val_error"
_MUST_MATCH = {
    "treetune.data_digest": "data",
    "treetune.split_digest": "splits",
    _METRIC: "metrics",
    "treetune.cost_ratio": "cost ratios",
    "treetune.positive": "positive classes",
}


@dataclass(frozen=True)
class Comparison:
    """A challenger's error beside the champion's: in words, as their difference, and with what speaks against it."""

    text: str
    difference: Difference | None
    warnings: Sequence[str] = ()


def validation_tags(
    model: SavedModel, data_digest: str, split_digest: str, metric: str, scores: Scores
) -> dict[str, str]:
    """Return the tags that a version must carry to be compared with the next."""
    measured = scores.model_dump(include=set(Scores.model_fields), exclude_none=True)
    tags = {"treetune.data_digest": data_digest, "treetune.split_digest": split_digest, _METRIC: metric}
    if metric == COST:
        tags["treetune.cost_ratio"] = repr(model.decision.cost_ratio)
    if metric in (COST, "f1") and model.problem.positive == 0:  # without the tag it is the second
        tags["treetune.positive"] = model.problem.outputs[0]
    return tags | {f"treetune.{name}": repr(score) for name, score in measured.items()}


def check_schema(model: SavedModel, champion: SavedModel, title: str) -> None:
    """Refuse a model unless whoever calls the champion, which messages call `title`, can call it and rely on it."""
    faults = _input_faults(model.schema, champion.schema) + _output_faults(model.schema.target, champion.schema.target)
    faults += _monotone_faults(model, champion)
    if faults:
        raise InputError(f"The model cannot stand in for {title}: {'; '.join(faults)}. Use --force, or another name.")


def _input_faults(new: Schema, old: Schema) -> list[str]:
    if type(new) is not type(old):
        return ["it takes tables" if isinstance(new, TableSchema) else "it takes images"]
    if not isinstance(new, TableSchema) or not isinstance(old, TableSchema):
        return []
    old_kinds = {column.name: column.kind for column in old.inputs}
    added = [repr(column.name) for column in new.inputs if column.name not in old_kinds]
    faults = [f"it needs the new columns {listing(added)}"] if added else []
    for column in new.inputs:
        kinds = {old_kinds.get(column.name, column.kind), column.kind}
        if len(kinds) > 1 and kinds != {"category", "text"}:  # those two take any cell
            faults.append(f"it reads {column.name!r} as a {column.kind} and not a {old_kinds[column.name]}")
    return faults


def _output_faults(new: Target, old: Target) -> list[str]:
    if new.names != old.names:
        return [f"it predicts {listing(new.names)} and not {listing(old.names)}"]
    # By their repr, since 1 and True are equal, and a caller would get another type.
    new_labels = list(map(repr, new.labels))
    old_labels = list(map(repr, old.labels))
    if new_labels != old_labels:
        return [f"its answers are {listing(new_labels) or 'numbers'} and not {listing(old_labels) or 'numbers'}"]
    return []


def _monotone_faults(new: SavedModel, old: SavedModel) -> list[str]:
    """List the champion's monotone columns that the model reads without that guarantee."""
    promised = Promise.of(old.schema, old.problem)
    if promised is None or not isinstance(new.schema, TableSchema):
        return []
    kept = Promise.of(new.schema, new.problem)
    read = {column.name for column in new.schema.inputs}
    return [
        f"it was not searched with --monotone '{name}={direction}'"
        for name, direction in promised.columns.items()
        if name in read and (kept is None or kept.columns.get(name) != direction)
    ]


def check_no_worse(
    model: NamedModel,
    tags: Mapping[str, str],
    champion: NamedModel,
    champion_tags: Mapping[str, str],
    metric: str | MetricFunction,
    data: "TableSource | None",
) -> Comparison:
    """Refuse a model whose error is above the champion's, and otherwise return the comparison.

    Args:
        model: The challenger.
        tags: Its `validation_tags`.
        champion: The model that has the alias.
        champion_tags: Those of its version.
        metric: That of the challenger's job.
        data: Labelled rows to score both on. Without them, the errors in the tags are compared.
    """
    warnings: list[str] = []
    if data is None:
        _require_same_validation(tags, champion_tags, champion.name)
        name = tags[_METRIC]
        new = float(tags[_ERROR])
        old = float(champion_tags[_ERROR])
        difference = _difference_by_blocks(new - old, model.saved, champion.saved)
    else:
        summary = _evaluate(model, champion, metric, data)
        name = summary.metric
        old, new = (each.error for each in summary.models)
        difference = summary.models[1].difference
        warnings = summary.warnings
    where = "on the same validation rows" if data is None else "on the given data"
    text = f"{f'1 - {name}' if is_higher_better(name) else name} is {new:.6g} against {old:.6g} {where}"
    if difference:
        low, high = difference.interval
        text += f", a difference of {difference.value:+.3g} (95% interval {low:+.3g} to {high:+.3g})"
        text += ", which may be noise" if difference.is_noise else ""
    if not new <= old:
        refusal = f"The model is worse than {champion.name}: {text}. Use --force to promote it anyway."
        raise InputError(" ".join([refusal, *warnings]))
    return Comparison(text, difference, warnings)


def _require_same_validation(tags: Mapping[str, str], champion_tags: Mapping[str, str], title: str) -> None:
    for tag, what in _MUST_MATCH.items():
        if _ERROR not in tags or tags.get(tag) != champion_tags.get(tag):
            raise InputError(
                f"The model cannot be compared with {title}, since their jobs had different {what}. "
                "Give labelled rows that neither has seen with --data FILE, or use --force."
            )


def _difference_by_blocks(value: float, model: SavedModel, champion: SavedModel) -> Difference | None:
    """Give a difference of validation errors Student's interval, if both models have those of each block."""
    from scipy.special import stdtrit

    new, old = (np.array((each.provenance or {}).get("block_errors", ())) for each in (model, champion))
    if len(new) != len(old) or len(new) < 2:
        return None
    margin = float(stdtrit(len(new) - 1, 0.975) * standard_deviation(new - old) / np.sqrt(len(new)))
    return Difference.within(value, value - margin, value + margin)


def _evaluate(
    model: NamedModel, champion: NamedModel, metric: str | MetricFunction, data: "TableSource"
) -> EvaluationSummary:
    saved = model.saved
    positive = saved.problem.outputs[saved.problem.positive] if len(saved.schema.target.labels) == 2 else None
    served_metric = "accuracy" if metric == ORACLE_ACCURACY else metric  # a served model has no oracle
    return Evaluator([champion, model], data).summary(served_metric, saved.decision.cost_ratio, positive)
