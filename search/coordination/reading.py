"""Reading a job's data as its settings say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, TooLargeError, listing
from treetune.inputs.images.listed import columns_of_files, find_image_column, folder_of
from treetune.inputs.images.pictures import holds_images
from treetune.inputs.monotone import Promise
from treetune.inputs.preparing.earlier_reading import EarlierReading
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.images.sources import LabelledPictures, from_table
from treetune.inputs.preparing.labelled_rows import find_targets, names_of_targets, require_column
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.sampling.sample import Sample, can_be_sampled, draw_sample
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.problem import Task
from treetune.inputs.schema import TableSchema, schema_from_json
from treetune.inputs.tables import TableFile, find_column, read_table
from treetune.inputs.targets import target_shapes
from treetune.models.metrics import LARGEST_SQUARED, get_metric
from treetune.models.registry import family_picks
from treetune.search.job.records import DataSummary, MonotoneSummary
from treetune.search.job.remote_data import fetch, is_uri
from treetune.search.job.spec import DATA_KEYS, JobSpec
from treetune.search.planning.plan import Plan

_FOR_INPUT_COLUMNS = ["columns", "monotone"]
_FOR_TABLES = ["target", "image_column", "group", "time", "weight", *(field.name for field in fields(Dialect))]


def local_paths(spec: JobSpec, downloads: Path, given: Collection[str] = ()) -> dict[str, str | Path]:
    """Return the spec's paths by their key, but for those `given` otherwise. URIs are copied into `downloads`."""
    paths = {}
    for key in DATA_KEYS:
        source = getattr(spec, key)
        if source and key not in given:
            paths[key] = fetch(source, downloads / key) if is_uri(source) else source
    return paths


def prepare_data(spec: JobSpec, sources: Mapping[str, Any]) -> PreparedData:
    """Read, check, encode and split the data. `sources` holds a path, a frame or a `Sample` by `DATA_KEYS`."""
    if "data" not in sources:
        raise InputError("No data was given. Name a table or a folder of images, or set 'data' in the job file.")
    is_binary = spec.positive is not None or spec.cost_ratio is not None
    task = spec.task or (get_metric(spec.metric_name).task if spec.metric_name else None)
    task = task or ("classification" if is_binary else None)
    is_for_images = spec.blueprint is not None and spec.blueprint.data_schema["kind"] == "image"
    if not holds_images(sources["data"]):
        prepared = _prepare_within_memory(spec, sources, task, is_for_images)
    elif spec.blueprint and not is_for_images:
        raise InputError(f"{spec.blueprint.model} takes a table, and this data is images.")
    else:
        _refuse_settings(
            spec, [*_FOR_INPUT_COLUMNS, *_FOR_TABLES], "which have no columns. The folder or y_train is the label"
        )
        prepared = _prepare_images(spec, sources["data"], sources, task)
    if spec.metric_name == "mse" and max(prepared.schema.target.scales, default=1) > LARGEST_SQUARED:
        raise InputError("The target is so large that its squares are no numbers any more. Search by rmse, not mse.")
    if spec.metric_name and prepared.test is not None:
        names = prepared.schema.target.names
        get_metric(spec.metric_name).require_defined(names, target_shapes(prepared.test.y), "test data")
    return prepared


def describe_data(prepared: PreparedData) -> DataSummary:
    """Sum up how the data was read, for the job's summary."""
    problem = prepared.dataset.problem
    target = prepared.schema.target
    columns = prepared.schema.columns if isinstance(prepared.schema, TableSchema) else ()
    return DataSummary(
        rows=problem.n_rows,
        task=problem.task,
        columns={column.name: column.kind for column in columns},
        readings={column.name: column.reading for column in columns if column.reading},
        image_shape=problem.image_shape,
        targets=list(target.names),
        classes=len(target.labels) or None,
        positive=problem.outputs[problem.positive] if len(target.labels) == 2 else None,
        folds=prepared.dataset.n_folds,
    )


def describe_monotone(prepared: PreparedData, plan: Plan) -> MonotoneSummary | None:
    """Sum up what every pick guarantees about monotone columns, if there are any."""
    promise = Promise.of(prepared.schema, prepared.dataset.problem)
    if promise is None:
        return None
    lines = ["Monotone in every pick, by construction:", *(f"  {sentence}" for sentence in promise.sentences)]
    searched = [own.family.name for own in plan.all_plans]
    lines.append(f"Only forms that can guarantee this are searched: {listing(searched)}.")
    if plan.not_monotone:
        lines[-1] += f" Left out: {listing([f'plain {name}' for name in plan.not_monotone])}."
    return MonotoneSummary(
        columns=dict(promise.columns),
        positive=promise.positive,
        searched=searched,
        left_out=list(plan.not_monotone),
        text="\n".join(lines),
    )


def wanted_targets(spec: JobSpec) -> Sequence[str]:
    """Name the columns to predict: the user's, or those of the model that is refitted."""
    return spec.target or (spec.blueprint.data_schema["target"]["names"] if spec.blueprint else [])


def _prepare_within_memory(
    spec: JobSpec, sources: Mapping[str, Any], task: Task | None, is_for_images: bool
) -> PreparedData:
    """Prepare a whole table or, if that is too large, a sample of it."""
    sample = sources["data"]
    if not isinstance(sample, Sample):
        try:
            return _prepare_from_table(spec, sources, task, is_for_images)
        except TooLargeError:
            if not can_be_sampled(sources["data"]):
                raise
        # Outside the handler, whose traceback holds all that was read.
        sample = draw_sample(sources["data"], spec.dialect, wanted_targets(spec), spec.seed)
    prepared = _prepare_from_table(spec, {**sources, "data": sample.table}, task, is_for_images)
    return replace(prepared, dataset=sample.placed(prepared.dataset))


def _prepare_from_table(
    spec: JobSpec, sources: Mapping[str, Any], task: Task | None, is_for_images: bool
) -> PreparedData:
    """Prepare a table's own columns, or the images that it lists."""
    tables = {key: _with_dialect(source, spec.dialect) for key, source in sources.items()}
    if spec.blueprint and not is_for_images:
        return _prepare_table(spec, tables, task)
    stored = spec.blueprint.data_schema if spec.blueprint else {}
    wanted = wanted_targets(spec)
    table = read_table(tables["data"], names_of_targets(wanted))
    targets = find_targets(table.cells, wanted)
    files = [name for name in columns_of_files(table) if name not in (*targets, *spec.columns)]
    others = {find_column(table.cells, name) for name in (*targets, spec.group, spec.time, spec.weight) if name}
    if spec.image_column:
        column = require_column(table.cells, spec.image_column, "column for --image-column called")
    elif is_for_images:
        column = find_image_column(table, stored.get("column", ""))
    elif len(files) == 1 and set(table.cells) - others == set(files):
        (column,) = files
    else:
        notes = (
            f"Column {name!r} names image files. To train on those, give --image-column '{name}'." for name in files
        )
        return _prepare_table(spec, tables | {"data": replace(table, notes=(*table.notes, *notes))}, task)
    _refuse_settings(spec, _FOR_INPUT_COLUMNS, "which are the only input")
    return _prepare_images(spec, from_table(table, folder_of(tables["data"]), column, targets), tables, task)


def _with_dialect(source: Any, dialect: Dialect) -> Any:
    """Have a table read as the settings say. What they say of its cells holds for a frame too."""
    if isinstance(source, str | Path):
        return source if holds_images(source) else TableFile(source, dialect)
    return replace(read_table(source), dialect=dialect)


def _refuse_settings(spec: JobSpec, names: Sequence[str], reason: str) -> None:
    given = [name for name in names if getattr(spec, name) not in (None, False, [], {})]
    if given:
        raise InputError(f"{listing(given)} cannot be given for images, {reason}.")


def _prepare_images(
    spec: JobSpec, source: str | Path | LabelledPictures, sources: Mapping[str, Any], task: Task | None
) -> PreparedData:
    return prepare_images(
        source,
        task=task,
        test=sources.get("test"),
        positive=spec.positive,
        side=spec.image_size,
        roles=Roles(sources.get("validation"), spec.group, spec.time, spec.weight),
        n_folds=spec.folds,
        seed=spec.seed,
    )


def _prepare_table(spec: JobSpec, tables: Mapping[str, Any], task: Task | None) -> PreparedData:
    if spec.image_size:
        raise InputError("--image-size is for images, and this data is a table.")
    return prepare_table(
        tables["data"],
        spec.target,
        task=task,
        test=tables.get("test"),
        positive=spec.positive,
        kinds=spec.columns,
        earlier=_earlier_reading(spec),
        roles=Roles(tables.get("validation"), spec.group, spec.time, spec.weight),
        missing=spec.missing,
        monotone=spec.monotone,
        n_folds=spec.folds,
        for_ensemble=not spec.only_pick or family_picks()[spec.only_pick].wants_folds,
        seed=spec.seed,
    )


def _earlier_reading(spec: JobSpec) -> EarlierReading | None:
    if spec.blueprint is None:
        return None
    schema = schema_from_json(spec.blueprint.data_schema)
    assert isinstance(schema, TableSchema)
    return EarlierReading(schema, is_binding=spec.blueprint.keeps_structure)
