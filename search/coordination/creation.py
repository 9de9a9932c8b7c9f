"""Everything that can be wrong with a job's input is found here, before Ray starts."""

import json
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.images import holds_images
from treetune.inputs.preparing.image_data import prepare_images
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.schema import TableSchema, schema_to_json
from treetune.inputs.tables import TableFile
from treetune.models.metrics import get_metric
from treetune.search.job.capacity import NodeCapacity
from treetune.search.job.records import DataSummary, FamilyStanding, JobRecord, JobSummary
from treetune.search.job.remote_data import fetch, is_uri
from treetune.search.job.spec import DATA_KEYS, Frames, JobSpec
from treetune.search.planning.backbones import BackboneChoice
from treetune.search.planning.plan import check_names, make_plan
from treetune.search.storage.file_store import FileJobStore
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import JobFolder, check_name
from treetune.search.tracking.archive import digests_of_large_inputs
from treetune.search.tracking.client import tracking_uri

_TABLE_SETTINGS = ["target", "columns", *(field.name for field in (*fields(Dialect), *fields(Roles)))]


@dataclass(frozen=True)
class JobDraft:
    """A checked job of which nothing is stored yet."""

    record: JobRecord
    summary: JobSummary
    prepared: PreparedData
    backbone_weights: dict[str, bytes]

    def write_files(self, folder: JobFolder) -> None:
        self.prepared.dataset.save(folder.dataset)
        folder.samples.write_text(json.dumps(self.prepared.samples))
        if self.prepared.test is not None:
            self.prepared.test.save(folder.test_data)
        for key, weights in self.backbone_weights.items():
            folder.backbone(key).write_bytes(weights)

    def stage_for_upload(self, folder: JobFolder) -> JobRecord:
        """Write the job's files, and return its record with the digests of those that a cluster must be sent."""
        self.write_files(folder)
        return self.record.model_copy(update={"uploads": digests_of_large_inputs(folder)})


def new_record(spec: JobSpec, name: str, started: float) -> JobRecord:
    check_names(spec)
    if spec.promote_as is not None:
        check_name(spec.promote_as, "model")
    return JobRecord(
        treetune_version=version("treetune"),
        spec=spec.model_copy(update={"name": name}),
        started=started,
        tracking_uri=without_credentials(tracking_uri()),
    )


def unread_summary(job: JobRecord) -> JobSummary:
    budget = None if job.spec.seconds == float("inf") else job.spec.seconds
    return JobSummary(job=str(job.spec.name), tracking_uri=job.tracking_uri, budget=budget)


def draft_job(job: JobRecord, frames: Frames | None = None, nodes: Sequence[NodeCapacity] = ()) -> JobDraft:
    """Without `nodes`, the job is for this machine."""
    spec = job.spec
    with tempfile.TemporaryDirectory() as downloads:
        paths = {key: at for key in DATA_KEYS if (at := getattr(spec, key))}
        local = {key: fetch(at, Path(downloads, key)) if is_uri(at) else at for key, at in paths.items()}
        prepared = _prepare(spec, {**local, **(frames or {})})
    backbones = BackboneChoice(spec, prepared.dataset, len(prepared.test.y) if prepared.test else 0, nodes)
    backbones.settle()
    plan = make_plan(backbones.spec, prepared.dataset.problem)
    read = {
        "spec": backbones.spec,
        "data_digest": prepared.dataset.digest(),
        "split_digest": prepared.dataset.split_digest(),
        "data_schema": schema_to_json(prepared.schema),
        "backbones": {backbone.key: fetched.cost for backbone, fetched in backbones.needed.items()},
    }
    summary = unread_summary(job)
    summary.metric, summary.data = plan.metric.name, _describe(prepared)
    summary.families = {own.family.public_name: FamilyStanding() for own in plan.all_plans}
    summary.replace_warnings("input", [*prepared.warnings, *plan.warnings, *backbones.warnings])
    weights = {backbone.key: fetched.weights for backbone, fetched in backbones.needed.items()}
    return JobDraft(job.model_copy(update=read), summary, prepared, weights)


def create_local_job(folder: JobFolder, spec: JobSpec, frames: Frames, started: float) -> FileJobStore:
    """The caller then has the lease."""
    draft, store = draft_job(new_record(spec, folder.name, started), frames), FileJobStore(folder)
    draft.summary.state, draft.summary.seconds = "running", round(time.time() - started, 1)
    try:
        store.create(draft.record, draft.summary)
        draft.write_files(folder)
    except InputError:  # the folder is another job's
        raise
    except BaseException as error:
        shutil.rmtree(folder.path, ignore_errors=True)  # so that the name is free again
        if isinstance(error, OSError):
            raise InputError(
                f"{folder.path} cannot be written: {error.strerror or error}. Set TREETUNE_HOME."
            ) from error
        raise
    return store


def _prepare(spec: JobSpec, sources: Mapping[str, Any]) -> PreparedData:
    if "data" not in sources:
        raise InputError("No data was given. Name a table or a folder of images, or set 'data' in the job file.")
    task = spec.task or (get_metric(spec.metric).task if spec.metric else None)
    if holds_images(data := sources["data"]):
        for_tables = [name for name in _TABLE_SETTINGS if getattr(spec, name) not in (None, [], {}) or name in sources]
        if for_tables:
            raise InputError(
                f"{listing(for_tables)} cannot be given for images, which have no columns. "
                "The folder or y_train is the label."
            )
        if not isinstance(test := sources.get("test"), str | Path | None):
            raise InputError("The test data for images is a folder or an .npz archive.")
        return prepare_images(data, task=task, test=test, side=spec.image_size, n_folds=spec.folds, seed=spec.seed)
    if spec.image_size:
        raise InputError("--image-size is for images, and this data is a table.")
    tables = {key: TableFile(at, spec.dialect) if isinstance(at, str | Path) else at for key, at in sources.items()}
    return prepare_table(
        tables["data"],
        spec.target,
        task=task,
        test=tables.get("test"),
        kinds=spec.columns,
        roles=Roles(tables.get("validation"), spec.group, spec.time, spec.weight),
        missing=spec.missing,
        n_folds=spec.folds,
        for_ensemble=not spec.only_pick,
        seed=spec.seed,
    )


def _describe(prepared: PreparedData) -> DataSummary:
    problem, target = prepared.dataset.problem, prepared.schema.target
    columns = prepared.schema.columns if isinstance(prepared.schema, TableSchema) else ()
    return DataSummary(
        rows=problem.n_rows,
        task=problem.task,
        columns={column.name: column.kind for column in columns},
        readings={column.name: column.reading for column in columns if column.reading},
        image_shape=problem.image_shape,
        targets=list(target.names),
        classes=len(target.labels) or None,
        folds=prepared.dataset.n_folds,
    )
