"""Whether a model may take a champion's place."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError, listing
from treetune.inputs.preparing.labelled import read_labelled
from treetune.inputs.schema import TableSchema
from treetune.models.metrics import ORACLE_ACCURACY, Metric, get_metric
from treetune.models.saved import SavedModel
from treetune.search.job.records import JobRecord, Scores

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_METRIC, _ERROR = "treetune.metric", "treetune.val_error"
_MUST_MATCH = {"treetune.data_digest": "data", "treetune.split_digest": "splits", _METRIC: "metrics"}


def validation_tags(job: JobRecord, metric: str, scores: Scores) -> dict[str, str]:
    """What a version must carry to be compared with the next."""
    measured = scores.model_dump(include=set(Scores.model_fields), exclude_none=True)
    return {
        "treetune.data_digest": job.data_digest,
        "treetune.split_digest": job.split_digest,
        _METRIC: metric,
        **{f"treetune.{name}": repr(score) for name, score in measured.items()},
    }


def check_schema(model: SavedModel, champion: SavedModel, title: str) -> None:
    """Whoever calls the champion must be able to call this model, and to read its answers."""
    new, old, faults = model.schema, champion.schema, []
    if type(new) is not type(old):
        faults.append("it takes tables" if isinstance(new, TableSchema) else "it takes images")
    elif isinstance(new, TableSchema) and isinstance(old, TableSchema):
        kinds = {column.name: column.kind for column in old.inputs}
        if added := [repr(column.name) for column in new.inputs if column.name not in kinds]:
            faults.append(f"it needs the new columns {listing(added)}")
        faults += [
            f"it reads {column.name!r} as a {column.kind} and not a {kinds[column.name]}"
            for column in new.inputs
            if kinds.get(column.name, column.kind) != column.kind
        ]
    if new.target.names != old.target.names:
        faults.append(f"it predicts {listing(new.target.names)} and not {listing(old.target.names)}")
    elif list(map(repr, new.target.labels)) != list(map(repr, old.target.labels)):
        answers = [listing(list(map(repr, schema.target.labels))) or "numbers" for schema in (new, old)]
        faults.append(f"its answers are {answers[0]} and not {answers[1]}")
    if faults:
        raise InputError(f"The model cannot stand in for {title}: {'; '.join(faults)}. Use --force, or another name.")


def check_no_worse(
    model: SavedModel,
    tags: Mapping[str, str],
    champion: SavedModel,
    champion_tags: Mapping[str, str],
    title: str,
    data: "TableSource | None",
) -> str:
    """Returns the comparison, in words."""
    metric = get_metric(tags[_METRIC])
    if data is not None:
        metric = get_metric("accuracy") if metric.name == ORACLE_ACCURACY else metric
        new, old, where = _error_on(data, model, metric), _error_on(data, champion, metric), "on the given data"
    elif differing := [what for tag, what in _MUST_MATCH.items() if tags[tag] != champion_tags.get(tag)]:
        raise InputError(
            f"The model cannot be compared with {title}, since their jobs had different {differing[0]}. "
            "Give labelled rows that neither has seen with --data FILE, or use --force."
        )
    else:
        new, old, where = float(tags[_ERROR]), float(champion_tags[_ERROR]), "on the same validation rows"
    name = f"1 - {metric.name}" if metric.higher_is_better else metric.name
    comparison = f"{name} is {new:.6g} against {old:.6g} {where}"
    if not new <= old:
        raise InputError(f"The model is worse than {title}: {comparison}. Use --force to promote it anyway.")
    return comparison


def _error_on(data: "TableSource", saved: SavedModel, metric: Metric) -> float:
    from treetune.models.predictor import Predictor

    examples = read_labelled(data, saved.schema)
    return metric.error(examples.y, Predictor(saved).predict_encoded(examples.x))
