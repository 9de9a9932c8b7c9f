"""Starting a search where its address says, and following it to its end."""

from treetune.search.control.jobs import cancel
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.job.spec import Frames, JobSpec
from treetune.search.local.launch import search_locally
from treetune.search.storage.job import Job
from treetune.search.system.addresses import is_jobs_api


def search(spec: JobSpec, frames: Frames, started: float, watch: Watcher, address: str | None = None) -> JobSummary:
    """Run a search in the foreground. Ctrl-C cancels it, which keeps what is finished.

    Args:
        spec: The settings.
        frames: DataFrames that stand in for paths of `spec`.
        started: When the command began, from which the budget counts.
        watch: Is shown the progress.
        address: Ray's Jobs API, or a Ray that this machine is a node of. Without it, a private Ray is started.
    """
    if not (address and is_jobs_api(address)):
        return search_locally(spec, frames, started, watch, address)
    job = submit(spec, frames, started, address)
    try:
        return job.wait(watch)
    except KeyboardInterrupt:
        return cancel(job, watch)


def submit(spec: JobSpec, frames: Frames, started: float, address: str | None = None) -> Job:
    """Send a search to the cluster, and return its job at once. The arguments are those of `search`."""
    # A local search is spared the import of redis and requests.
    from treetune.search.cluster import submission
    from treetune.search.cluster.job import ClusterJob

    return ClusterJob(submission.submit(spec, frames, started, address))
