"""Finding jobs, here or on the cluster, and resuming and cancelling them."""

import time

from treetune.inputs.errors import InputError, unknown_name
from treetune.search.control.extending import extend
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.local.job import LocalJob
from treetune.search.storage.file_store import FileJobStore, local_job_names
from treetune.search.storage.job import Job
from treetune.search.storage.job_store import ACTIVE_STATES
from treetune.search.system.addresses import CLUSTER_IS_DOWN, current_cluster, is_own_cluster_down
from treetune.search.system.workspace import JobFolder, treetune_home


def local_jobs() -> list[Job]:
    """List the jobs under `TREETUNE_HOME`."""
    return [LocalJob(FileJobStore(JobFolder.named(name))) for name in local_job_names()]


def cluster_jobs() -> list[Job]:
    """List the jobs of the cluster, if one is known."""
    cluster = current_cluster()
    if not cluster.redis:
        return []
    # Without a cluster, a command is spared the import of redis and requests.
    from treetune.search.cluster.job import ClusterJob
    from treetune.search.storage.redis_store import RedisJobs

    jobs = RedisJobs(cluster)
    return [ClusterJob(jobs.job(name)) for name in jobs.names()]


def find_job(name: str) -> Job:
    """Return the job of this name. One of this machine comes before the cluster's."""
    local = FileJobStore(JobFolder.named(name))
    if local.exists():
        return LocalJob(local)
    known = {job.name: job for job in [*local_jobs(), *cluster_jobs()]}
    if name not in known:
        where = f"in {treetune_home()}{' or on the cluster' if current_cluster().redis else ''}"
        if is_own_cluster_down():
            raise InputError(f"No job {where} is called {name!r}. {CLUSTER_IS_DOWN}")
        raise unknown_name(f"job {where} called", name, known)
    return known[name]


def resume(
    job: Job,
    started: float,
    watch: Watcher,
    ray_address: str | None = None,
    more_time: str | float | None = None,
    more_trials: int | None = None,
) -> JobSummary:
    """Go on with what is left of the trials and the budget, and write what MLflow lacks.

    Args:
        job: One that was interrupted or cancelled, that MLflow lacks part of, or that is given more.
        started: When the command began.
        watch: Is shown the progress.
        ray_address: For a job of this machine: a running Ray to use in place of a private one.
        more_time: A duration to add to its budget.
        more_trials: How many to add to its trials.
    """
    is_extended = more_time is not None or more_trials is not None
    asked = time.time()
    with job.store.locking():
        job.store.require_whole()
        summary = job.status()
        if summary.state == "finished" and summary.in_mlflow and not is_extended:
            return summary
        if not job.store.acquire():
            raise InputError(f"The job {job.name!r} is running. See 'treetune logs {job.name} --follow'.")
        waited_for_lease = time.time() - asked
        if is_extended:
            extend(job.store, more_time, more_trials)
    job.store.set_cancel(False)
    return job.run_again(started + waited_for_lease, watch, ray_address)


def cancel(job: Job, watch: Watcher) -> JobSummary:
    """Stop a job, and return once its picks are made: by a new coordinator, if the old one is gone."""
    summary = job.status()
    if summary.state not in (*ACTIVE_STATES, "interrupted"):
        return summary
    job.store.set_cancel(True)
    summary = job.wait(watch)
    if summary.state == "interrupted" and job.store.acquire():
        return job.run_again(time.time(), watch)
    return summary
