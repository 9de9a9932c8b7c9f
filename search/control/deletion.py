"""Freeing what a job takes. Its runs' parameters and scores stay in MLflow, and so does every registered model."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treetune.inputs.errors import InputError
from treetune.search.promotion.registry import REGISTERED_ELSEWHERE
from treetune.search.storage.job import Job
from treetune.search.storage.lease import renewing_lease
from treetune.search.storage.locks import RequireLock
from treetune.search.tracking.client import artifacts_at
from treetune.search.tracking.runs import JobRun

if TYPE_CHECKING:
    from mlflow import MlflowClient

_VERSIONS_A_PAGE = 1000


def delete(job: Job) -> list[str]:
    """Delete a job that is not running, and return the registered versions that came from it.

    What is in MLflow goes first, so that a failure can be tried again.
    """
    with job.store.locking() as require_lock:
        if not job.store.exists():
            raise InputError(f"The job {job.name!r} has just been deleted.")
        summary = job.status()
        if not job.store.acquire():
            raise InputError(
                f"The job {job.name!r} is {summary.state}. Stop it first, with 'treetune cancel {job.name}'."
            )
        try:
            with renewing_lease(job.store):
                kept = _delete_from_mlflow(job, require_lock)
        except BaseException:
            job.store.release()
            raise
        job.store.delete()
    return kept


def _delete_from_mlflow(job: Job, require_lock: RequireLock) -> list[str]:
    summary = job.store.read_summary()
    run = JobRun(job.store.read_record(), summary.run_id)
    if not (summary.run_id and _is_in_mlflow(run)):
        return []
    require_lock()
    # From here on nothing may promote it, even should this process be killed.
    error = f"The job {job.name!r} is partly deleted. Finish that with 'treetune delete {job.name}'."
    with suppress(OSError):  # a disk that is full is the very reason to delete a job
        job.store.write_summary(
            summary.model_copy(update={"state": "failed", "is_partly_deleted": True, "error": error})
        )
    kept = _delete_unregistered_models(run)
    run.end_leftovers()
    job.delete_archive(run.client, summary.run_id)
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
    """Delete the run's logged models that no version uses, and return the versions that use the others."""
    client = run.client
    # All of them, since a user may have registered a model by MLflow's own means, and without its run.
    versions = list(_model_versions(client))
    # A runs:/ source names a model in a way that only MLflow resolves.
    may_use_any = any(each.run_id == run.run_id and (each.source or "").startswith("runs:/") for each in versions)
    outputs = client.get_run(str(run.run_id)).outputs
    kept = []
    for output in outputs.model_outputs if outputs else []:
        users = [each for each in versions if output.model_id in (each.model_id or "") + (each.source or "")]
        kept += [f"{version.name} version {version.version}" for version in users]
        if users or may_use_any:
            continue
        for logged in client.search_logged_models([run.experiment_id], f"model_id = '{output.model_id}'"):
            if REGISTERED_ELSEWHERE in logged.tags:
                kept.append(f"{logged.tags[REGISTERED_ELSEWHERE]} in another registry")
                continue
            artifacts_at(client, logged.artifact_location).delete_artifacts()
            client.delete_logged_model(output.model_id)
    return kept


def _model_versions(client: "MlflowClient") -> Iterator[Any]:
    page = client.search_model_versions(max_results=_VERSIONS_A_PAGE)
    yield from page
    while page.token:
        page = client.search_model_versions(max_results=_VERSIONS_A_PAGE, page_token=page.token)
        yield from page
