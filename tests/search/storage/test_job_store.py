"""One suite for both places that keep a job's state."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import require_redis, wait_for

from treetune.inputs.errors import InputError
from treetune.search.cluster.health import cluster_findings
from treetune.search.cluster.parts import redis_part
from treetune.search.coordination.creation import new_record, unread_summary
from treetune.search.errors import ClusterError, LeaseLostError
from treetune.search.job.capacity import Demand
from treetune.search.job.spec import make_spec
from treetune.search.storage import redis_store
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.lease import renewing_lease
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import Cluster
from treetune.search.system.servers import free_port
from treetune.search.system.workspace import JobFolder


class Redis:
    """Configured as `cluster up` does it."""

    def __init__(self, folder):
        self.cluster, self.folder = (
            Cluster(redis=f"redis://127.0.0.1:{free_port([0])}", redis_password="x" * 12),
            folder,
        )
        self.start()

    def start(self):
        command = redis_part(self.cluster, self.folder).command
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        self.jobs = RedisJobs(self.cluster, patience=30)
        self.jobs.call("PING")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis(tmp_path):
    require_redis()
    server = Redis(tmp_path)
    yield server
    server.kill()


@pytest.fixture(params=["files", "redis"])
def open_store(request):
    """Each call is another process's view of the same job."""
    if request.param == "files":
        return lambda: FileJobStore(JobFolder.named("job"))
    jobs = request.getfixturevalue("redis").jobs
    return lambda: jobs.job("job")


def created(store):
    record = new_record(make_spec({"target": "y"}), store.name, 0.0)
    store.create(record, unread_summary(record))
    return store


def test_what_one_writes_another_reads(open_store):
    assert not open_store().exists()
    store, other = created(open_store()), open_store()
    store.write_summary(store.read_summary().model_copy(update={"state": "running", "seconds": 3.5}))
    store.append_journal(0, ["a", "b"])
    store.append_journal(2, [str(number) for number in range(11)])
    store.append_log("één\n")
    store.append_log("two\n")
    assert other.read_record().spec.target == ["y"]
    assert (other.status().state, other.status().seconds) == ("running", 3.5)
    assert other.read_journal() == ["a", "b", *map(str, range(11))]
    assert (other.read_log().decode(), other.read_log(6), other.read_log(10)) == ("één\ntwo\n", b"two\n", b"")


def test_a_name_is_taken_until_its_job_is_deleted(open_store):
    store = created(open_store())
    store.append_journal(0, ["a"])
    with pytest.raises(InputError, match="already exists"):
        created(open_store())
    store.delete()
    assert created(open_store()).read_journal() == []


def test_anyone_may_ask_for_a_cancel(open_store):
    store = created(open_store())
    for requested in (True, False):
        open_store().set_cancel(requested)
        assert store.cancel_requested() is requested


def test_a_live_holder_keeps_the_lease(open_store):
    store, rival = created(open_store()), open_store()
    with renewing_lease(store):
        assert not rival.acquire()
    with pytest.raises(LeaseLostError):
        rival.write_summary(rival.read_summary())


def test_a_former_holder_can_write_nothing(open_store):
    old, new = created(open_store()), open_store()
    old.release()
    assert new.status().state == "interrupted"
    assert new.acquire()
    for write in (old.renew, lambda: old.append_journal(0, ["a"]), lambda: old.write_summary(new.read_summary())):
        with pytest.raises(LeaseLostError):
            write()
    old.release()
    assert new.is_leased()


def test_a_dead_holders_lease_is_waited_out(open_store, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 1)
    store = created(open_store())
    if isinstance(store, FileJobStore):
        code = (
            "import sys; from treetune.search.control.jobs import find_job\n"
            "job = find_job('job').store; job.token = sys.argv[1]; job.renew()"
        )
        subprocess.run([sys.executable, "-P", "-c", code, store.token], check=True)
    assert open_store().acquire()


def test_a_newer_job_is_refused(open_store):
    store = created(open_store())
    store.write_record(store.read_record().model_copy(update={"format_version": 99}))
    with pytest.raises(InputError, match="newer treetune"):
        store.read_record()


def test_a_journal_line_that_was_cut_off_is_dropped():
    store = created(FileJobStore(JobFolder.named("job")))
    (store.folder.path / "study.journal").write_text('a\n{"half')
    assert store.read_journal() == ["a"]
    store.append_journal(1, ["b"])
    assert store.read_journal() == ["a", "b"]


def test_a_killed_redis_has_lost_nothing_and_the_holder_goes_on(redis, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 1)
    store = created(redis.jobs.job("job"))
    store.append_journal(0, ["a"])
    redis.kill()
    with pytest.raises(ClusterError, match="does not answer"):
        RedisJobs(redis.cluster, patience=0).names()
    time.sleep(1)
    redis.start()
    wait_for(lambda: not store.is_leased())
    store.renew()
    store.append_journal(0, ["a", "b"])  # as if the first answer had been lost
    assert (store.is_leased(), store.read_journal()) == (True, ["a", "b"])


def test_jobs_get_room_in_the_order_of_their_coming(redis):
    first, second, third = (created(redis.jobs.job(name)) for name in "cba")
    for most, store in enumerate((first, second, third), start=1):
        store.join_queue(Demand(most, 0.0))
    first.join_queue(Demand(7, 0.0))
    assert [demand.most for demand in third.demands_ahead()] == [7, 2]
    first.release()
    assert [[demand.most for demand in store.demands_ahead()] for store in (second, third)] == [[], [2]]


def test_a_wrong_password_is_named_as_the_cause(redis):
    with pytest.raises(ClusterError, match="TREETUNE_REDIS_PASSWORD"):
        RedisJobs(Cluster(redis=redis.cluster.redis, redis_password="wrong")).names()


def test_a_write_waits_out_a_failover_in_which_the_server_only_reads(redis):
    impatient = RedisJobs(redis.cluster, patience=0)
    impatient.call("REPLICAOF", "127.0.0.1", free_port([0]))
    with pytest.raises(ClusterError, match="is a replica"):
        impatient.call("SET", "key", "early")
    assert "is a replica" in redis_finding(redis.cluster).text
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(redis.jobs.call, "EVAL", "return redis.call('SET', KEYS[1], 'late')", 1, "key")
        wait_for(lambda: written.done() or impatient.call("INFO", "errorstats")["errorstat_READONLY"]["count"] > 2)
        impatient.call("REPLICAOF", "NO", "ONE")
        written.result()
    assert impatient.call("GET", "key") == b"late"


def test_a_redis_in_cluster_mode_is_refused_by_name(tmp_path):
    require_redis()
    cluster = Cluster(redis=f"redis://127.0.0.1:{free_port([0])}", redis_password="x" * 12)
    flags = ["--cluster-enabled", "yes", "--cluster-port", str(free_port([0]))]
    with subprocess.Popen([*redis_part(cluster, tmp_path).command, *flags], cwd=tmp_path) as server:
        try:
            jobs = RedisJobs(cluster, patience=30)
            with pytest.raises(InputError, match="cluster-enabled no"):
                jobs.job("job").exists()
            assert "cluster mode" in redis_finding(cluster).text
        finally:
            server.kill()


def redis_finding(cluster):
    return next(finding for finding in cluster_findings(cluster) if finding.part == "redis")
