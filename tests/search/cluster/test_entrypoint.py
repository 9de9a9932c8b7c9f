"""The head's coordinator, with a real Redis and MLflow's real store, up to where it would need Ray."""

import subprocess
import sys

import pytest
from support import require_redis

from treetune.search.cluster.parts import redis_part
from treetune.search.coordination.creation import new_record, unread_summary
from treetune.search.job.spec import make_spec
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import Cluster
from treetune.search.system.servers import free_port
from treetune.search.tracking.runs import JobRun

FAILING = """
import sys
from treetune.search.cluster import entrypoint
from treetune.search.tracking.client import open_client

def fail(store, *rest):
    if sys.argv[1] == "replaced":
        store.release()
        assert store.jobs.job(store.name).acquire()
        store.write_summary(store.read_summary())
    raise RuntimeError("It broke")

open_client(sys.argv[-1])  # now, or the process would end over its lease while it imports MLflow
entrypoint._coordinate = fail
entrypoint.main(*sys.argv[2:])
"""


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    require_redis()
    cluster = Cluster(redis=f"redis://127.0.0.1:{free_port([0])}", redis_password="of-this-test")
    monkeypatch.setenv("TREETUNE_REDIS_PASSWORD", cluster.redis_password)
    with subprocess.Popen(redis_part(cluster, tmp_path).command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        yield RedisJobs(cluster, patience=30)
        server.kill()


@pytest.mark.parametrize(("fate", "status"), [("broken", "FAILED"), ("replaced", "RUNNING")])
@pytest.mark.slow
def test_a_failing_coordinator_ends_the_run_unless_another_has_taken_over(jobs, fate, status):
    record = new_record(make_spec({"target": "y"}), "job", 0.0)
    run = JobRun(record)
    run_id = run.schedule()
    run.client.update_run(run_id, "RUNNING")
    store = jobs.job("job")
    store.create(record, unread_summary(record).model_copy(update={"run_id": run_id}))
    arguments = [fate, store.name, store.token, jobs.cluster.redis, record.tracking_uri]
    done = subprocess.run([sys.executable, "-P", "-c", FAILING, *arguments], capture_output=True, text=True)
    assert done.returncode == (1 if fate == "replaced" else 0), done.stderr
    assert run.client.get_run(run_id).info.status == status
