"""Everything that can be wrong with a job's input is found here, before Ray starts."""

import shutil
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.inputs.image_data import prepare_images
from treetune.inputs.images import holds_images
from treetune.inputs.prepared import PreparedData
from treetune.inputs.schema import TableSchema, schema_to_json
from treetune.inputs.table_data import prepare_table
from treetune.inputs.tables import TableSource
from treetune.models.metrics import get_metric
from treetune.search.backbones import BackboneChoice
from treetune.search.plan import check_names, make_plan
from treetune.search.records import DataSummary, FamilyStanding, JobRecord, JobSummary
from treetune.search.spec import JobSpec
from treetune.search.tracking_store import tracking_uri, without_credentials
from treetune.search.workspace import JobFolder


def create_job(
    folder: JobFolder, spec: JobSpec, data: TableSource | None, test: TableSource | None, started: float
) -> None:
    """`data` and `test`, if given, stand in for the spec's paths."""
    check_names(spec)
    prepared = _prepare(spec, spec.data if data is None else data, spec.test if test is None else test)
    backbones = BackboneChoice(spec, prepared.dataset, len(prepared.test.y) if prepared.test else 0)
    backbones.settle()
    spec = backbones.spec
    plan = make_plan(spec, prepared.dataset.problem)
    record = JobRecord(
        spec=spec.model_copy(update={"name": folder.name}),
        started=started,
        tracking_uri=without_credentials(tracking_uri()),
        data_digest=prepared.dataset.digest(),
        data_schema=schema_to_json(prepared.schema),
        backbones={backbone.key: fetched.cost for backbone, fetched in backbones.needed.items()},
    )
    summary = JobSummary(
        job=folder.name,
        tracking_uri=record.tracking_uri,
        budget=None if spec.seconds == float("inf") else spec.seconds,
        metric=plan.metric.name,
        data=_describe(prepared),
        families={name: FamilyStanding() for name in plan.families},
        warnings=[*prepared.warnings, *plan.warnings, *backbones.warnings],
    )
    folder.create()
    try:
        prepared.dataset.save(folder.dataset)
        if prepared.test is not None:
            prepared.test.save(folder.test_data)
        for backbone, fetched in backbones.needed.items():
            folder.backbone(backbone.key).write_bytes(fetched.weights)
        folder.write_record(record)
        folder.write_summary(summary)
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)  # so that the name is free again
        raise


def _prepare(spec: JobSpec, data: TableSource | None, test: TableSource | None) -> PreparedData:
    if data is None:
        raise InputError("No data was given. Name a table or a folder of images, or set 'data' in the job file.")
    task = spec.task or (get_metric(spec.metric).task if spec.metric else None)
    if holds_images(data):
        if spec.target or spec.columns:
            raise InputError(
                "Images have no columns, so drop --target and --column. The folder or y_train is the label."
            )
        if test is not None and not isinstance(test, str | Path):
            raise InputError("The test data for images is a folder or an .npz archive.")
        return prepare_images(data, task=task, test=test, side=spec.image_size, n_folds=spec.folds, seed=spec.seed)
    if spec.image_size:
        raise InputError("--image-size is for images, and this data is a table.")
    return prepare_table(
        data, spec.target, task=task, test=test, kinds=spec.columns, n_folds=spec.folds, seed=spec.seed
    )


def _describe(prepared: PreparedData) -> DataSummary:
    problem, target = prepared.dataset.problem, prepared.schema.target
    columns = prepared.schema.columns if isinstance(prepared.schema, TableSchema) else ()
    return DataSummary(
        rows=problem.n_rows,
        task=problem.task,
        columns={column.name: column.kind for column in columns},
        image_shape=problem.image_shape,
        targets=list(target.names),
        classes=len(target.labels) or None,
        folds=prepared.dataset.n_folds,
    )
