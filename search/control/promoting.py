"""From what a user calls a model to its promotion."""

from functools import partial

from treetune.inputs.errors import InputError
from treetune.inputs.tables import TableSource
from treetune.search.control.jobs import find_job
from treetune.search.control.references import ModelReference, find_model, find_pick, job_with_data, names_a_job
from treetune.search.promotion import registry
from treetune.search.promotion.candidates import JobCandidate, SavedCandidate
from treetune.search.storage.job_store import ACTIVE_STATES


def promote_model(
    reference: ModelReference, name: str, alias: str, data: TableSource | None, force: bool, dry_run: bool
) -> registry.Promotion:
    """Promote a job's model or a saved one. The arguments are those of `treetune.promote`."""
    promote = partial(
        registry.promote, name=name, alias=alias, data=data, force=force, dry_run=dry_run, job_with_data=job_with_data
    )
    if not names_a_job(reference):
        return promote(SavedCandidate(find_model(reference)))
    job = find_job(str(reference).partition(":")[0])
    # The job first and then the name, as everywhere, so that no two commands can wait for each other.
    with job.store.locking() as require_job_lock:
        is_running = job.store.require_whole().state in ACTIVE_STATES
        chosen = find_pick(str(reference))
        if is_running and not chosen.is_trial:
            raise InputError(f"The job {job.name!r} is running again, so its picks may change. Wait for it to end.")
        return promote(JobCandidate(chosen), require_job_lock=require_job_lock)
