"""The user's side of a cluster job: sending it, sending it again, and following it."""

import contextlib
import tempfile
import time
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.search.cluster.node import module_command
from treetune.search.cluster.ray_api import RayApi
from treetune.search.errors import ClusterError
from treetune.search.job.capacity import Demand, check_satisfiable
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.job.remote_data import check_uri, is_uri
from treetune.search.job.spec import DATA_KEYS, Frames, JobSpec
from treetune.search.storage.job_store import ACTIVE_STATES
from treetune.search.storage.lease import renewing_lease
from treetune.search.storage.redis_store import RedisJobs, RedisJobStore
from treetune.search.system.addresses import current_cluster
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import JobFolder, name_taken
from treetune.search.tracking.access import check_access
from treetune.search.tracking.archive import UPLOADS_EXPERIMENT, JobArchive
from treetune.search.tracking.client import EXPERIMENT

_POLL_SECONDS = 0.5
_LEASE_GRACE_SECONDS = 5.0  # when Redis comes back, a live coordinator renews its lease within this
_RAY_CHECK_SECONDS = 3.0


def submit(spec: JobSpec, frames: Frames, started: float, address: str | None = None) -> RedisJobStore:
    """Check a job, upload its data, and have the cluster start its coordinator.

    Whatever can be known to be wrong is raised here, and then nothing of the job is left.

    Args:
        spec: The settings.
        frames: DataFrames that stand in for paths of `spec`.
        started: When the command began, from which the budget counts.
        address: Ray's Jobs API, in place of the known cluster's.
    """
    cluster = current_cluster(ray=address).require("ray", "redis", "mlflow")
    ray = RayApi(cluster)
    store = RedisJobs(cluster).job(JobFolder.unused(spec.name).name)
    if store.exists():
        raise name_taken(store.name, "on the cluster")
    ray.check_versions()
    nodes = ray.room()
    check_satisfiable(nodes, spec)

    from treetune.search.coordination.creation import draft_job, new_record, unread_summary
    from treetune.search.tracking.runs import JobRun

    job = new_record(spec, store.name, started)
    check_access(job.tracking_uri, job.spec.experiment or EXPERIMENT, UPLOADS_EXPERIMENT)
    with tempfile.TemporaryDirectory() as scratch:
        folder = JobFolder(Path(scratch))
        if _is_read_by_the_cluster(spec, frames):
            summary = unread_summary(job)
        else:
            draft = draft_job(job, frames, nodes)
            job = draft.stage_for_upload(folder)
            summary = draft.summary
        run = JobRun(job)
        store.create(job, summary)
        try:
            with renewing_lease(store):
                summary.run_id = run.schedule()
                if job.uploads:
                    JobArchive(run.client, summary.run_id, folder).put_inputs(job)
            summary.seconds = round(time.time() - started, 1)
            store.write_summary(summary)
            _start_coordinator(store, ray)
        except BaseException:
            store.delete()
            if run.run_id:
                with contextlib.suppress(Exception):
                    run.client.delete_run(run.run_id)
            raise
    return store


def resubmit(store: RedisJobStore) -> None:
    """Have the cluster start a new coordinator for a job whose lease the caller has."""
    ray = RayApi(store.jobs.cluster)
    ray.check_versions()
    if not store.cancel_requested():
        check_satisfiable(ray.room(), store.read_record().spec)
    before = store.read_summary()
    store.write_summary(before.model_copy(update={"state": "queued", "error": None, "running": 0}))
    try:
        _start_coordinator(store, ray)
    except BaseException:
        store.write_summary(before)
        raise


def follow(store: RedisJobStore, watch: Watcher) -> JobSummary:
    """Show `watch` each summary until the job ends, and return the last. Leaving early does nothing to it."""
    store.be_patient()
    last_leased = time.monotonic()
    ray_checked = last_leased
    while (summary := store.read_summary()).state in ACTIVE_STATES:
        watch(summary)
        time.sleep(_POLL_SECONDS)
        if summary.state == "queued" and time.monotonic() - ray_checked > _RAY_CHECK_SECONDS:
            ray_checked = time.monotonic()
            release_if_never_started(store)
        if store.is_leased():
            last_leased = time.monotonic()
        elif time.monotonic() - last_leased > _LEASE_GRACE_SECONDS:
            time.sleep(_LEASE_GRACE_SECONDS / 2)
            if not store.is_leased():
                return store.status()
    return summary


def release_if_never_started(store: RedisJobStore) -> None:
    """Free the long lease of a coordinator that could not even start, and put what Ray printed in the job's log."""
    if not store.jobs.cluster.ray or store.read_summary().state != "queued":
        return
    ray = RayApi(store.jobs.cluster)
    as_coordinator = store.jobs.job(store.name)
    as_coordinator.token = store.handed_token()
    submission_id = _submission_id(as_coordinator)
    with contextlib.suppress(ClusterError):
        if as_coordinator.token and as_coordinator.is_leased() and ray.has_ended(submission_id):
            output = ray.output(submission_id)
            as_coordinator.append_log(f"The coordinator did not start. Ray's job printed:\n{output}\n")
            as_coordinator.release()


def _is_read_by_the_cluster(spec: JobSpec, frames: Frames) -> bool:
    if "data" in frames or not is_uri(spec.data):
        return False
    for key in DATA_KEYS:
        source = getattr(spec, key)
        if key in frames or (source and not is_uri(source)):
            raise InputError(f"The cluster reads the data from its URI, so the {key} data needs a URI too.")
        if source:
            check_uri(source)
    return True


def _submission_id(store: RedisJobStore) -> str:
    return f"treetune-{store.name}-{store.token}"


def _start_coordinator(store: RedisJobStore, ray: RayApi) -> None:
    cluster = store.jobs.cluster
    arguments = [store.name, store.token, without_credentials(cluster.redis), without_credentials(cluster.mlflow)]
    entrypoint = module_command("treetune.search.cluster.entrypoint", *arguments)
    data = store.read_summary().data
    store.join_queue(Demand.of(store.read_record().spec, data.input_kind, data.image_shape))
    store.hand_over()
    ray.submit(_submission_id(store), entrypoint, store.name)
    store.mark_handed()
