"""Reading a job's data as its settings say."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.images import holds_images
from treetune.inputs.monotone import Promise
from treetune.inputs.preparing.earlier_reading import EarlierReading
from treetune.inputs.preparing.image_data import prepare_images
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.problem import Task
from treetune.inputs.schema import TableSchema, schema_from_json
from treetune.inputs.tables import TableFile
from treetune.inputs.targets import target_shapes
from treetune.models.metrics import get_metric
from treetune.models.registry import family_picks
from treetune.search.job.records import DataSummary, MonotoneSummary
from treetune.search.job.remote_data import fetch, is_uri
from treetune.search.job.spec import DATA_KEYS, JobSpec
from treetune.search.planning.plan import Plan

_TABLE_SETTINGS = ["target", "columns", "monotone", *(field.name for field in (*fields(Dialect), *fields(Roles)))]


def local_paths(spec: JobSpec, downloads: Path) -> dict[str, str | Path]:
    """Return the spec's paths by their key, after copying those that are URIs into the folder `downloads`."""
    paths = {}
    for key in DATA_KEYS:
        source = getattr(spec, key)
        if source:
            paths[key] = fetch(source, downloads / key) if is_uri(source) else source
    return paths


def prepare_data(spec: JobSpec, sources: Mapping[str, Any]) -> PreparedData:
    """Read, check, encode and split the data. `sources` holds a path or a DataFrame for some of `DATA_KEYS`."""
    if "data" not in sources:
        raise InputError("No data was given. Name a table or a folder of images, or set 'data' in the job file.")
    is_binary = spec.positive is not None or spec.cost_ratio is not None
    task = spec.task or (get_metric(spec.metric_name).task if spec.metric_name else None)
    task = task or ("classification" if is_binary else None)
    has_images = holds_images(sources["data"])
    if spec.blueprint and has_images != (spec.blueprint.data_schema["kind"] == "image"):
        takes = "a table, and this data is images" if has_images else "images, and this data is not"
        raise InputError(f"{spec.blueprint.model} takes {takes}.")
    prepare = _prepare_images if has_images else _prepare_table
    prepared = prepare(spec, sources, task)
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


def _prepare_images(spec: JobSpec, sources: Mapping[str, Any], task: Task | None) -> PreparedData:
    for_tables = [name for name in _TABLE_SETTINGS if getattr(spec, name) not in (None, [], {}) or name in sources]
    if for_tables:
        raise InputError(
            f"{listing(for_tables)} cannot be given for images, which have no columns. "
            "The folder or y_train is the label."
        )
    test = sources.get("test")
    if not isinstance(test, str | Path | None):
        raise InputError("The test data for images is a folder or an .npz archive.")
    return prepare_images(
        sources["data"],
        task=task,
        test=test,
        positive=spec.positive,
        side=spec.image_size,
        n_folds=spec.folds,
        seed=spec.seed,
    )


def _prepare_table(spec: JobSpec, sources: Mapping[str, Any], task: Task | None) -> PreparedData:
    if spec.image_size:
        raise InputError("--image-size is for images, and this data is a table.")
    tables = {
        key: TableFile(source, spec.dialect) if isinstance(source, str | Path) else source
        for key, source in sources.items()
    }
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
