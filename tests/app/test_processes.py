"""What treetune starts stays on this machine, and ends when treetune does."""

import json
import re
import signal
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from support import (
    MLFLOW_OFF,
    RAY_OFF,
    assert_only_loopback,
    customers,
    n_complete,
    start,
    still_alive,
    summary_of,
    wait_for,
)

from treetune.search.tracking.client import open_client

pytestmark = pytest.mark.slow


@pytest.fixture
def long_search(home, tmp_path):
    """A search that is under way, and all its processes. The first of them is its coordinator."""
    customers().to_csv(tmp_path / "train.csv", index=False)
    options = "--target churn --budget 1h --folds 1 --families treenet --set treenet.epochs=30 --name long --json"
    process = start(home, "search", tmp_path / "train.csv", *options.split())
    try:
        wait_for(lambda: n_complete(home, "long") >= 2 and summary_of(home, "long")["run_id"])
        yield process, psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
        process.wait()


def assert_ray_is_kept_on_this_machine(process, children):
    """Returns the private home of Ray's daemons."""
    by_name = {child.name(): child for child in still_alive(children)}
    for daemon in (by_name["gcs_server"], by_name["raylet"]):
        environment = daemon.environ()
        assert environment.items() >= {**RAY_OFF, **MLFLOW_OFF, "RAY_AUTH_MODE": "token"}.items()
        rays_home = Path(environment["HOME"])
        assert rays_home != Path.home()
        assert (rays_home / "ray_bootstrap_config.yaml").exists()
    assert children[0].environ().items() >= MLFLOW_OFF.items()
    assert not any("dashboard.py" in " ".join(child.cmdline()) for child in still_alive(children))
    assert_only_loopback([psutil.Process(process.pid), *children])
    return rays_home


def test_a_search_stays_on_this_machine_and_ctrl_c_keeps_its_work(long_search):
    process, children = long_search
    rays_home = assert_ray_is_kept_on_this_machine(process, children)
    workers = [child for child in still_alive(children) if child.cmdline()[0].startswith("ray::")]
    assert workers
    assert all(worker.parent().parent() == children[0] for worker in workers), "each is a fork of one server"

    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=120)
    result = json.loads(stdout)
    assert (process.returncode, result["state"]) == (1, "cancelled")
    assert result["picks"]["best"]["model_uri"].startswith("models:/")
    assert "Traceback" not in stderr
    assert not still_alive(children)
    assert not rays_home.exists()
    client = open_client()
    runs = client.search_runs([client.get_run(result["run_id"]).info.experiment_id])
    assert len(runs) == 1 + sum(result["trials"].values())
    assert "RUNNING" not in {run.info.status for run in runs}


def test_a_killed_command_leaves_its_picks_and_no_process(long_search, home):
    process, children = long_search
    process.kill()
    wait_for(lambda: not still_alive(children))
    summary = summary_of(home, "long")
    assert (summary["state"], list(summary["picks"])[:3]) == ("interrupted", ["best", "single", "small"])


def test_the_ui_serves_the_job_on_loopback_until_it_is_stopped(job):
    process = start(job.home, "ui", cwd=job.folder)
    try:
        port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", f"/api/2.0/mlflow/runs/get?run_id={job.result['run_id']}")
        assert json.load(connection.getresponse())["run"]["info"]["run_name"] == "churn"
        children = psutil.Process(process.pid).children(recursive=True)
        assert all(child.environ().items() >= MLFLOW_OFF.items() for child in children)
        assert_only_loopback(children)
    finally:
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 0
    assert not still_alive(children)
