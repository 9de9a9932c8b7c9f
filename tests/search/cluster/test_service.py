"""A cluster from `cluster up`, used from a home that has nothing but its addresses."""

import contextlib
import json
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from ledger import audit
from support import RAY_OFF, assert_only_loopback, customers, find_processes, wait_for

import treetune
from treetune.search.cluster import ray_api
from treetune.search.control.jobs import find_job
from treetune.search.system.addresses import current_cluster
from treetune.search.tracking.archive import UPLOADS_EXPERIMENT
from treetune.search.tracking.client import open_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_jobs(running_cluster):
    """`first` fills the cluster until it is cancelled, and `second` waits behind it for longer than its budget."""
    cluster = running_cluster
    seen = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREETUNE_HOME", str(cluster.laptop))
        seen["printed"] = cluster.run("submit", *cluster.quick, "--budget=1h", "--name=first").stdout
        pins = {"treenet.width": 8, "treenet.epochs": 20}
        settings = {
            "families": "treenet",
            "folds": 1,
            "set": pins,
            "trials": 3,
            "name": "second",
            "promote_as": "churn",
        }
        submitted = time.time()
        second = treetune.submit(cluster.quick[0], "churn", **settings)
        wait_for(
            lambda: treetune.status("first").trials.complete >= 2 and b"Waiting" in find_job("second").store.read_log()
        )
        seen["waited"] = time.time() - submitted
        seen["jobs"] = cluster.json("jobs")
        seen["processes"] = cluster.processes()
        assert_only_loopback(seen["processes"])
        seen["command_lines"] = []
        seen["environments"] = []
        for process in seen["processes"]:
            with contextlib.suppress(psutil.Error):
                seen["command_lines"].append(" ".join(process.cmdline()))
                seen["environments"].append(process.environ())
        seen["environment"] = find_processes(cluster.leaders(), "gcs_server")[0].environ()
        seen["first"] = cluster.json("cancel", "first")
        seen["second"] = second.wait(progress=False)
        seen["wall"] = time.time() - submitted
    return seen


def test_up_prints_the_addresses_and_doctor_finds_all_well(cluster):
    known = current_cluster()
    assert all(address in cluster.printed for address in (known.ray, known.redis, known.mlflow, known.ray_nodes))
    assert (cluster.head / "cluster.yaml").stat().st_mode & 0o077 == 0
    lines = cluster.run("doctor").stdout.splitlines()
    assert {line.split()[1] for line in lines if line.startswith("ok")} >= {"storage", "ray", "redis", "mlflow"}
    assert "ok      trials    cpu workers, on the CPU: treenet, dndt, ant, prototree" in lines


def test_a_wrong_secret_is_named_by_its_variable(cluster):
    told = cluster.run("cluster", "status", expect=1, RAY_AUTH_TOKEN="wrong", TREETUNE_REDIS_PASSWORD="wrong").stdout
    assert "Set RAY_AUTH_TOKEN" in told
    assert "Set TREETUNE_REDIS_PASSWORD" in told


def test_a_job_waits_for_room_and_is_not_charged_for_it(cluster, two_jobs):
    assert two_jobs["printed"] == "first\n"
    assert [(job["job"], job["state"]) for job in two_jobs["jobs"]][-2:] == [("first", "running"), ("second", "queued")]
    second = two_jobs["second"]
    assert (second.state, second.trials.complete + second.trials.pruned) == ("finished", 3)
    assert second.seconds < two_jobs["wall"] - 1
    audit("second")


def test_cancel_keeps_and_logs_the_best_so_far(cluster, two_jobs):
    assert two_jobs["first"]["state"] == "cancelled"
    assert two_jobs["first"]["picks"]["best"]["model_uri"].startswith("models:/")
    assert cluster.json("status", "first") == two_jobs["first"]
    assert "The job is cancelled" in cluster.run("logs", "first", "--follow").stdout
    audit("first")


def test_the_daemons_keep_to_this_machine(two_jobs):
    environment = two_jobs["environment"]
    assert environment.items() >= {**RAY_OFF, "RAY_AUTH_MODE": "token", "MLFLOW_DISABLE_TELEMETRY": "true"}.items()
    assert Path(environment["HOME"]) != Path.home()
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").exists()


def test_no_secret_is_shown_or_stored(cluster, two_jobs):
    known = current_cluster()
    ray_jobs = requests.get(
        f"{known.ray}/api/jobs/", headers={"Authorization": f"Bearer {known.ray_token}"}, timeout=60
    )
    assert "treetune-second" in ray_jobs.text
    ray_logs = Path(two_jobs["environment"]["HOME"]).parent.glob("session_latest/logs/*.*")
    files = [*ray_logs, *cluster.head.glob("cluster/*.log"), *cluster.head.glob("cluster/mlflow.db*")]
    texts = [ray_jobs.text, cluster.printed, *two_jobs["command_lines"], find_job("second").store.read_log().decode()]
    texts += [file.read_text(errors="replace") for file in files if file.is_file()]
    assert not [text[:200] for text in texts if known.ray_token in text or known.redis_password in text]


def test_no_process_has_the_password_of_redis_in_its_environment(cluster, two_jobs):
    password = current_cluster().redis_password
    assert two_jobs["environment"] in two_jobs["environments"]
    assert not [
        name for environment in two_jobs["environments"] for name in environment if password in environment[name]
    ]


def test_what_can_never_run_is_refused_at_submission(cluster, monkeypatch):
    assert "no worker has a GPU" in cluster.run("submit", *cluster.quick, "--gpus-per-trial=0.5", expect=2).stderr
    with pytest.raises(treetune.InputError, match="Did you mean 'churn'"):
        treetune.submit(cluster.quick[0], "chrun", name="never")
    installed = ray_api.version
    monkeypatch.setattr(ray_api, "version", lambda name: "9.9.9" if name == "treetune" else installed(name))
    with pytest.raises(treetune.InputError, match=r"runs treetune .* from 9\.9\.9"):
        treetune.submit(cluster.quick[0], "churn", name="never")
    with pytest.raises(treetune.InputError, match="There is no job"):
        treetune.status("never")


def test_a_uri_is_read_by_the_cluster(cluster):
    result = cluster.json("submit", (cluster.laptop / "none.csv").as_uri(), "--target=churn", "--wait", expect=1)
    assert (result["state"], "none.csv cannot be read" in result["error"]) == ("failed", True)
    assert open_client().get_run(result["run_id"]).info.status == "FAILED"
    cluster.quick[0].with_name("none.csv").write_text(customers(n_rows=90).to_csv(index=False))
    treetune.delete(result["job"])
    uri = (cluster.laptop / "none.csv").as_uri()
    address = f"--address={current_cluster().ray}"
    result = cluster.json("search", uri, *cluster.quick[1:], "--trials=1", address)
    assert (result["state"], result["data"]["rows"]) == ("finished", 90)
    treetune.delete(result["job"])


def test_a_search_drives_a_running_ray_from_the_foreground(cluster):
    address = f"--address={current_cluster().ray_nodes}"
    result = cluster.json("search", *cluster.quick, "--trials=2", "--name=driven", address)
    assert (result["state"], (cluster.laptop / "jobs/driven/trials").is_dir()) == ("finished", True)
    assert "Started a local Ray" not in find_job("driven").store.read_log().decode()
    assert len(audit("driven")) == 2


def test_data_is_sent_once_and_delete_frees_all_but_the_registered_model(cluster, two_jobs):
    def stored():
        return {path for path in (cluster.head / "cluster/artifacts").rglob("*") if path.is_file()}

    client = open_client()
    rows = customers(n_rows=20)
    uploads = client.search_runs([client.get_experiment_by_name(UPLOADS_EXPERIMENT).experiment_id])
    digests = [run.data.tags["treetune.digest"] for run in uploads]
    assert sorted(digests) == sorted(find_job("first").store.read_record().uploads.values())
    assert two_jobs["second"].promoted == "models:/churn@champion"
    expected = treetune.load("second").predict_proba(rows)
    run_id = two_jobs["second"].run_id

    assert cluster.run("delete", "first").stdout == "Deleted first.\n"
    assert any(path.name == "x.npy" for path in stored())
    assert treetune.delete("second") == ["churn version 1"]
    assert not [path for path in stored() if run_id in path.parts and "state" in path.parts]
    np.testing.assert_array_equal(treetune.load("models:/churn@champion").predict_proba(rows), expected)
    assert "second" not in [job["job"] for job in json.loads(cluster.run("jobs", "--json").stdout)]
    assert not any(path.name == "x.npy" for path in stored())
