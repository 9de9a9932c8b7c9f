"""Everything that can be wrong with a job's input is found here, before Ray starts."""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.schema import schema_to_json
from treetune.search.coordination.reading import describe_data, describe_monotone, local_paths, prepare_data
from treetune.search.job.capacity import NodeCapacity
from treetune.search.job.records import FamilyStanding, JobRecord, JobSummary
from treetune.search.job.spec import Frames, JobSpec
from treetune.search.job.sweep import SweepDesign, SweepEntry
from treetune.search.planning.backbones.choice import BackboneChoice
from treetune.search.planning.judging import positive_warnings, with_tried_function
from treetune.search.planning.plan import check_names, make_plan
from treetune.search.storage.file_store import FileJobStore
from treetune.search.system.redaction import without_credentials
from treetune.search.system.relocation import home_store
from treetune.search.system.workspace import JobFolder, check_name
from treetune.search.tracking.access import check_access
from treetune.search.tracking.archive import UPLOADS_EXPERIMENT, digests_of_large_inputs
from treetune.search.tracking.client import EXPERIMENT, default_experiment, tracking_uri
from treetune.search.tracking.runs import current_user


@dataclass(frozen=True)
class JobDraft:
    """A checked job of which nothing is stored yet."""

    record: JobRecord
    summary: JobSummary
    prepared: PreparedData
    backbone_weights: dict[str, bytes]

    def write_files(self, folder: JobFolder) -> None:
        """Write the encoded data, the raw samples and the backbones' weights."""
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
    """Check what can be checked without the data, and return the record of a job whose data is still unread."""
    check_names(spec)
    if spec.experiment is None and default_experiment() != EXPERIMENT:
        spec = spec.model_copy(update={"experiment": default_experiment()})
    if spec.experiment == UPLOADS_EXPERIMENT:
        raise InputError(f"The experiment {UPLOADS_EXPERIMENT} holds a cluster's data. Choose another --experiment.")
    if spec.promote_as is not None:
        check_name(spec.promote_as, "model")
    return JobRecord(
        treetune_version=version("treetune"),
        spec=spec.model_copy(update={"name": name}),
        started=started,
        tracking_uri=without_credentials(tracking_uri()),
        uses_home_store=tracking_uri() == home_store(),
        user=current_user(),
    )


def unread_summary(job: JobRecord) -> JobSummary:
    """Return the summary of a job whose data is still unread."""
    budget = None if job.spec.seconds == float("inf") else job.spec.seconds
    refit_of = job.spec.blueprint.model if job.spec.blueprint else None
    return JobSummary(
        job=str(job.spec.name),
        tracking_uri=job.tracking_uri,
        budget=budget,
        cost_ratio=job.spec.cost_ratio,
        refit_of=refit_of,
    )


def draft_job(job: JobRecord, frames: Frames | None = None, nodes: Sequence[NodeCapacity] = ()) -> JobDraft:
    """Read and check a job's data, and settle its backbones and its plan.

    Args:
        job: The record, as `new_record` made it.
        frames: DataFrames that stand in for paths of its spec.
        nodes: Of the cluster that it is for. Without any, it is for this machine.

    Raises:
        InputError: The data or a setting is at fault.
    """
    spec = job.spec
    with tempfile.TemporaryDirectory() as downloads:
        prepared = prepare_data(spec, {**local_paths(spec, Path(downloads), frames or ()), **(frames or {})})
    if _gets_gpus(spec, nodes):
        problem = replace(prepared.dataset.problem, has_gpu=True)
        prepared = replace(prepared, dataset=replace(prepared.dataset, problem=problem))
    spec = with_tried_function(spec, prepared.dataset)
    test_images = prepared.test.x if prepared.test else prepared.dataset.examples.x[:0]
    known_weights = spec.blueprint.backbones if spec.blueprint else {}
    backbones = BackboneChoice(spec, prepared.dataset, test_images, nodes, known_weights, job.started)
    backbones.settle()
    prepared = replace(prepared, dataset=backbones.dataset)
    plan = make_plan(backbones.spec, prepared.dataset.problem)
    known_from_the_data = {
        "spec": backbones.spec,
        "data_digest": prepared.dataset.digest(),
        "split_digest": prepared.dataset.split_digest(),
        "data_schema": schema_to_json(prepared.schema),
        "backbones": {backbone.key: fetched.cost for backbone, fetched in backbones.needed.items()},
    }
    summary = unread_summary(job)
    summary.metric = plan.metric.name
    summary.data = describe_data(prepared)
    summary.monotone = describe_monotone(prepared, plan)
    summary.families = {own.family.public_name: FamilyStanding() for own in plan.all_plans}
    if plan.sweep:
        summary.sweep = [SweepEntry(value=value) for value in plan.sweep.values]
        summary.sweep_design = SweepDesign(parameter=plan.sweep.parameter, settings=plan.sweep.settings)
    summary.replace_warnings(
        "input",
        [
            *prepared.warnings,
            *plan.warnings,
            *backbones.warnings,
            *positive_warnings(spec, plan.metric, prepared.dataset),
        ],
    )
    weights = {backbone.key: fetched.weights for backbone, fetched in backbones.needed.items()}
    return JobDraft(job.model_copy(update=known_from_the_data), summary, prepared, weights)


def _gets_gpus(spec: JobSpec, nodes: Sequence[NodeCapacity]) -> bool:
    if spec.gpus_per_trial == 0:
        return False
    if nodes or not shutil.which("nvidia-smi"):  # without NVIDIA's tools, importing torch to ask would be wasted
        return any(node.gpus for node in nodes)
    from treetune.models.training.devices.support import count_usable_gpus

    return count_usable_gpus() > 0


def create_local_job(folder: JobFolder, spec: JobSpec, frames: Frames, started: float) -> FileJobStore:
    """Draft a job and store it in `folder`, whole or not at all. The caller then has the lease."""
    record = new_record(spec, folder.name, started)
    check_access(record.tracking_uri, record.spec.experiment or EXPERIMENT)
    draft = draft_job(record, frames)
    draft.summary.state = "running"
    draft.summary.seconds = round(time.time() - started, 1)
    store = FileJobStore(folder)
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
