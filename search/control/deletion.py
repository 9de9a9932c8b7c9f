"""Freeing what a job takes. Its runs' parameters and scores stay in MLflow, and so does every registered model."""

import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from treetune.inputs.errors import InputError
from treetune.search.control.jobs import cluster_jobs, status
from treetune.search.job.records import JobRecord
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.job_store import JobStore
from treetune.search.storage.lease import renewing_lease
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.client import artifacts_at
from treetune.search.tracking.runs import JobRun

if TYPE_CHECKING:
    from mlflow import MlflowClient


def delete(job: JobStore) -> list[str]:
    """Returns the registered versions that came from the job. MLflow goes first, so a failure can be tried again."""
    summary = status(job)
    if not job.acquire():
        raise InputError(f"The job {job.name!r} is {summary.state}. Stop it first, with 'treetune cancel {job.name}'.")
    try:
        with renewing_lease(job):
            record, kept = job.read_record(), []
            run = JobRun(record, summary.run_id)
            if summary.run_id and _is_in_mlflow(run):
                kept = _delete_unregistered_models(run)
                run.end_leftovers()
                if not isinstance(job, FileJobStore):
                    _delete_archive(run.client, summary.run_id, record)
    except BaseException:
        job.release()
        raise
    job.delete()
    return kept


def _is_in_mlflow(run: JobRun) -> bool:
    from mlflow.exceptions import MlflowException

    try:
        is_active = run.client.get_run(str(run.run_id)).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise
    return bool(is_active)  # a run that the user has deleted is for `mlflow gc` to free


def _delete_unregistered_models(run: JobRun) -> list[str]:
    client, kept = run.client, []
    # All of them, since a user may have registered a model by MLflow's own means, and without its run.
    versions = list(_model_versions(client))
    outputs = client.get_run(str(run.run_id)).outputs
    for output in outputs.model_outputs if outputs else []:
        if users := [v for v in versions if output.model_id in (v.model_id or "") + (v.source or "")]:
            kept += [f"{version.name} version {version.version}" for version in users]
        elif any(v.run_id == run.run_id and (v.source or "").startswith("runs:/") for v in versions):
            continue  # a runs:/ source names a model in a way that only MLflow resolves
        elif found := client.search_logged_models([run.experiment_id], f"model_id = '{output.model_id}'"):
            artifacts_at(client, found[0].artifact_location).delete_artifacts()
            client.delete_logged_model(output.model_id)
    return kept


def _model_versions(client: "MlflowClient") -> Iterator[Any]:
    page = client.search_model_versions(max_results=1000)
    yield from page
    while page.token:
        yield from (page := client.search_model_versions(max_results=1000, page_token=page.token))


def _delete_archive(client: "MlflowClient", run_id: str, record: JobRecord) -> None:
    from treetune.search.tracking.archive import JobArchive, Uploads

    spool = JobFolder.spool(record.id)
    JobArchive(client, run_id, spool).delete()
    others = [other for job in cluster_jobs() if (other := job.read_record()).id != record.id]
    uploads = Uploads(client)
    for digest in set(record.uploads.values()).difference(*(other.uploads.values() for other in others)):
        uploads.delete(digest)
    shutil.rmtree(spool.path, ignore_errors=True)
