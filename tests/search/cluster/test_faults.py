"""One job lives through each fault in turn, with real processes, and is then audited."""

import contextlib
import re
import signal
import time

import psutil
import pytest
from ledger import audit, complete_trials
from support import find_processes, start, wait_for

import treetune
from treetune.search.control.jobs import find_job

pytestmark = pytest.mark.slow
JOB = "hardy"
TRIAL = "ray::LaneWorker"


@pytest.fixture(scope="module")
def finished(running_cluster):
    """The trials that were complete before any of the faults so far."""
    pins = [
        "--set=treenet.epochs=120",
        "--set=treenet.heads=2",
        "--set=treenet.depth=2",
        "--set=treenet.batch_size=128",
    ]
    running_cluster.run("submit", *running_cluster.quick, *pins, "--budget=1h", "--trial-timeout=25s", f"--name={JOB}")
    yield set()
    running_cluster.run("cancel", JOB)
    running_cluster.run("delete", JOB)


@pytest.fixture
def goes_on(cluster, finished):
    def wait_for_trials():
        def n_ended():
            trials = treetune.status(JOB).trials
            return trials.complete + trials.pruned

        before = n_ended()
        wait_for(lambda: n_ended() > before + 1 and treetune.status(JOB).state == "running")
        assert complete_trials(JOB) >= finished
        finished.update(complete_trials(JOB))

    wait_for_trials()
    return wait_for_trials


def kill(processes):
    assert processes
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def logged(text):
    return find_job(JOB).store.read_log().decode().count(text)


def resume_in_the_background(cluster):
    started = logged("Workers are there")
    process = start(cluster.laptop, "resume", JOB)
    wait_for(lambda: logged("Workers are there") > started or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    process.kill()  # the laptop closes
    process.communicate()


def test_a_worker_is_killed(cluster, goes_on):
    wait_for(lambda: logged("Its worker died") or kill(find_processes(cluster.leaders(), TRIAL)[:1]) or time.sleep(2))
    goes_on()


def test_redis_is_killed_and_restarted(cluster, goes_on):
    kill(cluster.processes("redis"))
    assert "does not answer" in cluster.run("status", JOB, expect=1).stderr
    cluster.up()
    goes_on()


def test_mlflow_is_down_for_30_seconds_and_meanwhile_a_trial_hangs(cluster, goes_on):
    kill(cluster.processes("mlflow"))
    killed = time.monotonic()
    last_worker = re.findall(r", on .*:(\d+)\)", find_job(JOB).store.read_log().decode())[-1]
    hung = psutil.Process(int(last_worker))  # a new process would be given time for its imports
    wait_for(lambda: hung.cmdline()[0].startswith((f"{TRIAL}.begin", f"{TRIAL}.go_on")))
    hung.send_signal(signal.SIGSTOP)
    goes_on()
    time.sleep(max(killed + 30 - time.monotonic(), 0))
    cluster.up()
    wait_for(lambda: logged("MLflow takes writes again") and logged("It hung") and not hung.is_running())


def test_the_coordinator_is_killed_and_the_job_resumed(cluster, goes_on):
    assert "is running" in cluster.run("resume", JOB, expect=2).stderr
    kill(find_processes(cluster.leaders(), "treetune.search.cluster.entrypoint"))
    killed = time.monotonic()
    charged = treetune.status(JOB).seconds
    resume_in_the_background(cluster)
    goes_on()
    assert (
        charged < treetune.status(JOB).seconds < charged + time.monotonic() - killed - 10
    )  # the lease's 15 s are free


def test_the_head_is_killed_with_its_disk_and_the_job_still_ends_whole(cluster, goes_on, finished):
    kill(cluster.processes("head"))
    (cluster.head / "spool").rename(cluster.head / "lost")
    cluster.up()
    wait_for(lambda: treetune.status(JOB).state == "interrupted")
    resume_in_the_background(cluster)
    goes_on()
    assert cluster.json("cancel", JOB)["state"] == "cancelled"
    reasons = {run.data.tags.get("treetune.reason") for run in audit(JOB, finished)}
    assert "Its coordinator ended before it did." in reasons
    assert not list((cluster.head / "spool").iterdir())
