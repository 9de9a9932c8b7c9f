"""Whether a model may take a champion's place."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError, listing
from treetune.inputs.monotone import Promise
from treetune.inputs.preparing.labelled import read_labelled
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.targets import Target, target_shapes
from treetune.models.metrics import ORACLE_ACCURACY, Metric, get_metric
from treetune.models.saved import SavedModel
from treetune.search.job.records import JobRecord, Scores

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_METRIC = "treetune.metric"
_ERROR = "treetune.val_error"
_MUST_MATCH = {"treetune.data_digest": "data", "treetune.split_digest": "splits", _METRIC: "metrics"}


def validation_tags(job: JobRecord, metric: str, scores: Scores) -> dict[str, str]:
    """Return the tags that a version must carry to be compared with the next."""
    measured = scores.model_dump(include=set(Scores.model_fields), exclude_none=True)
    return {
        "treetune.data_digest": job.data_digest,
        "treetune.split_digest": job.split_digest,
        _METRIC: metric,
        **{f"treetune.{name}": repr(score) for name, score in measured.items()},
    }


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
    model: SavedModel,
    tags: Mapping[str, str],
    champion: SavedModel,
    champion_tags: Mapping[str, str],
    title: str,
    data: "TableSource | None",
) -> str:
    """Refuse a model whose error is above the champion's, and otherwise return the comparison in words.

    Args:
        model: The challenger.
        tags: Its `validation_tags`.
        champion: The model that has the alias.
        champion_tags: Those of its version.
        title: What messages call the champion.
        data: Labelled rows to score both on. Without them, the errors in the tags are compared.
    """
    metric = get_metric(tags[_METRIC])
    if data is None:
        _require_same_validation(tags, champion_tags, title)
        new = float(tags[_ERROR])
        old = float(champion_tags[_ERROR])
        where = "on the same validation rows"
    else:
        if metric.name == ORACLE_ACCURACY:  # a served model has no oracle
            metric = get_metric("accuracy")
        new = _error_on(data, model, metric)
        old = _error_on(data, champion, metric)
        where = "on the given data"
    name = f"1 - {metric.name}" if metric.higher_is_better else metric.name
    comparison = f"{name} is {new:.6g} against {old:.6g} {where}"
    if not new <= old:
        raise InputError(f"The model is worse than {title}: {comparison}. Use --force to promote it anyway.")
    return comparison


def _require_same_validation(tags: Mapping[str, str], champion_tags: Mapping[str, str], title: str) -> None:
    for tag, what in _MUST_MATCH.items():
        if tags[tag] != champion_tags.get(tag):
            raise InputError(
                f"The model cannot be compared with {title}, since their jobs had different {what}. "
                "Give labelled rows that neither has seen with --data FILE, or use --force."
            )


def _error_on(data: "TableSource", saved: SavedModel, metric: Metric) -> float:
    from treetune.models.predictor import Predictor

    examples = read_labelled(data, saved.schema)
    metric.require_defined(saved.problem.outputs, target_shapes(examples.y), "given data")
    return metric.error(examples.y, Predictor(saved).predict_encoded(examples.x))
