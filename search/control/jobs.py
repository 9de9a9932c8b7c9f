"""Finding jobs, here or on the cluster, and what can be done to one that exists."""

import time
from typing import TYPE_CHECKING, cast

from treetune.inputs.errors import InputError, unknown_name
from treetune.search.job.records import JobSummary
from treetune.search.local.launch import Watcher, resume_locally
from treetune.search.storage.file_store import FileJobStore, local_job_names
from treetune.search.storage.job_store import ACTIVE_STATES, JobStore
from treetune.search.system.addresses import current_cluster
from treetune.search.system.workspace import JobFolder, treetune_home

if TYPE_CHECKING:  # a local search is spared the import of redis and requests
    from treetune.search.storage.redis_store import RedisJobStore

_POLL_SECONDS = 0.25


def local_jobs() -> list[JobStore]:
    return [FileJobStore(JobFolder.named(name)) for name in local_job_names()]


def cluster_jobs() -> list[JobStore]:
    if not (cluster := current_cluster()).redis:
        return []
    from treetune.search.storage.redis_store import RedisJobs

    jobs = RedisJobs(cluster)
    return [jobs.job(name) for name in jobs.names()]


def find_job(name: str) -> JobStore:
    """A job of this machine comes before the cluster's of the same name."""
    if (local := FileJobStore(JobFolder.named(name))).exists():
        return local
    known = {job.name: job for job in [*local_jobs(), *cluster_jobs()]}
    if name not in known:
        where = f"in {treetune_home()}{' or on the cluster' if current_cluster().redis else ''}"
        raise unknown_name(f"job {where} called", name, known)
    return known[name]


def status(job: JobStore) -> JobSummary:
    if not isinstance(job, FileJobStore):
        from treetune.search.cluster.submission import release_if_stillborn

        release_if_stillborn(cast("RedisJobStore", job))
    return job.status()


def wait(job: JobStore, watch: Watcher) -> JobSummary:
    """For a job that another command, or the cluster, runs."""
    if not isinstance(job, FileJobStore):
        from treetune.search.cluster.submission import follow

        return follow(cast("RedisJobStore", job), watch)
    while (summary := job.status()).state in ACTIVE_STATES:
        watch(summary)
        time.sleep(_POLL_SECONDS)
    return summary


def resume(job: JobStore, started: float, watch: Watcher, address: str | None = None) -> JobSummary:
    """Go on with what is left of the trials and the budget, and write what MLflow lacks."""
    summary = status(job)
    if summary.state == "finished" and summary.in_mlflow:
        return summary
    asked = time.time()
    if not job.acquire():
        raise InputError(f"The job {job.name!r} is running. See 'treetune logs {job.name} --follow'.")
    job.set_cancel(False)
    return _run_again(job, started + time.time() - asked, watch, address)


def cancel(job: JobStore, watch: Watcher) -> JobSummary:
    """Returns once the picks are made from the finished trials, by a new coordinator if the old one is gone."""
    summary = status(job)
    if summary.state not in (*ACTIVE_STATES, "interrupted"):
        return summary
    job.set_cancel(True)
    summary = wait(job, watch)
    if summary.state == "interrupted" and job.acquire():
        return _run_again(job, time.time(), watch)
    return summary


def _run_again(job: JobStore, started: float, watch: Watcher, address: str | None = None) -> JobSummary:
    try:
        if isinstance(job, FileJobStore):
            return resume_locally(job, started, watch, address)
        from treetune.search.cluster.submission import resubmit

        resubmit(cast("RedisJobStore", job))
    except BaseException:
        job.release()
        raise
    return wait(job, watch)
