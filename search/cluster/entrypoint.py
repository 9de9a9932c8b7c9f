"""What Ray's Jobs API runs on the head: a coordinator, with its state in Redis and its files in MLflow."""

import logging
import os
import shutil
import sys
import time
from importlib.metadata import version

from treetune.search.cluster.head import settle_on_head
from treetune.search.cluster.ray_api import check_treetune_version
from treetune.search.errors import LeaseLostError
from treetune.search.job.capacity import Demand
from treetune.search.job.records import JobRecord
from treetune.search.storage.lease import holding_job
from treetune.search.storage.redis_store import PATIENCE_SECONDS, RedisJobs, RedisJobStore
from treetune.search.system.addresses import current_cluster
from treetune.search.system.offline import IMPATIENT_MLFLOW
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.archive import JobArchive
from treetune.search.tracking.client import open_client
from treetune.search.tracking.runs import JobRun
from treetune.search.tracking.tracker import patiently

logger = logging.getLogger("treetune")


def main(name: str, token: str, redis_url: str, mlflow_uri: str) -> None:
    """Run a submitted job to its end.

    Args:
        name: The job's name.
        token: Of the lease that the submitter has handed over.
        redis_url: The submitter's address for Redis, for a head that knows none itself.
        mlflow_uri: Likewise for MLflow. The secrets for both are the head's own.
    """
    began = time.time()
    os.environ.update(IMPATIENT_MLFLOW)
    settle_on_head(mlflow_uri, redis_url)
    store = RedisJobs(current_cluster(), PATIENCE_SECONDS).job(name)
    store.token = token
    with holding_job(store):
        folder = JobFolder.spool(store.read_record().id)
        try:
            _coordinate(store, folder, began)
        except Exception:
            _abandon_run(store)
            raise
        if store.read_summary().in_mlflow:
            shutil.rmtree(folder.path, ignore_errors=True)


def _coordinate(store: RedisJobStore, folder: JobFolder, began: float) -> None:
    from treetune.search.execution.admission import Admission, connect

    job = store.read_record()
    check_treetune_version(version("treetune"), job.treetune_version, "The cluster's head")
    connect("auto")
    folder.path.mkdir(parents=True, exist_ok=True)
    if not job.data_digest:
        job = _read_data(store, folder, job)
    summary = store.read_summary()
    demand = Demand.of(job.spec, summary.data.input_kind, summary.data.image_shape)
    store.join_queue(demand)
    admission = Admission(demand, store.demands_ahead)
    waiting_since = time.time()
    if not admission.lanes():
        logger.info("Waiting for room on the cluster")
    admission.wait(store.cancel_requested)
    _fetch_files(job, str(summary.run_id), folder)
    seconds_waited = time.time() - waiting_since  # which are not charged to the budget
    clock_start = began - summary.seconds + seconds_waited

    from treetune.search.cluster.job import ClusterJob
    from treetune.search.coordination.context import JobContext
    from treetune.search.coordination.coordinator import Coordinator
    from treetune.search.execution.ray_runner import RayRunner

    context = JobContext(
        ClusterJob(store),
        folder,
        clock_start,
        archive_trial=lambda run, number: JobArchive(run.client, str(run.run_id), folder).put_trial(number),
        on_trials_over=store.leave_queue,
        mlflow_patience=PATIENCE_SECONDS,
    )
    Coordinator(context, RayRunner(admission, folder)).run()


def _read_data(store: RedisJobStore, folder: JobFolder, job: JobRecord) -> JobRecord:
    """Read the data from its URI and upload it, so that a resumed job has the same rows whatever became of the URI."""
    from treetune.search.cluster.bulk.sampling import sample_if_too_large
    from treetune.search.coordination.creation import draft_job
    from treetune.search.execution.admission import live_nodes

    logger.info("Reading the data")
    sample = sample_if_too_large(job.spec)
    draft = draft_job(job, {"data": sample} if sample else {}, live_nodes())
    before = store.read_summary()
    shutil.rmtree(folder.path)
    job = draft.stage_for_upload(folder)
    archive = JobArchive(open_client(job.tracking_uri), str(before.run_id), folder)
    patiently(lambda: archive.put_inputs(job), PATIENCE_SECONDS)
    store.write_summary(draft.summary.model_copy(update=before.model_dump(include={"run_id", "seconds"})))
    store.write_record(job)
    return job


def _fetch_files(job: JobRecord, run_id: str, folder: JobFolder) -> None:
    from treetune.search.storage.trial_store import StoredTrials

    archive = JobArchive(open_client(job.tracking_uri), run_id, folder)
    patiently(lambda: archive.get_inputs(job), PATIENCE_SECONDS)
    patiently(lambda: archive.reconcile_trials(StoredTrials(folder).numbers()), PATIENCE_SECONDS)


def _abandon_run(store: RedisJobStore) -> None:
    """End the job's run as failed, unless another coordinator has taken it over."""
    try:
        store.renew()
        JobRun(store.read_record(), store.read_summary().run_id).end("failed")
    except LeaseLostError:
        return
    except Exception:  # what brought us here is the better news
        logger.warning("The job's run in MLflow could not be ended")


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # a baseline that is still fitting would hold the process
