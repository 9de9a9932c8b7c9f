"""A head, a worker with a logical GPU, a worker without, and a laptop. They share a network and nothing else."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hosts import Network
from support import can_make_namespaces, customers, prepared, require_redis, run_trial, saved_model, wait_for

import treetune

pytestmark = pytest.mark.slow
LEDGER = Path(__file__).parents[2] / "ledger.py"
NODES = {"head", "gpu", "cpu"}
PINS = ["width=8", "epochs=20", "transformer=residual"]  # the last leaves no room for a readable tree
ANT = ["--target=tier", "--folds=1", "--families=ant", *(f"--set=ant.{pin}" for pin in PINS)]
CANDIDATES = ["--set=ant.candidate_seeds=3", "--set=ant.growth_epochs=20", "--set=ant.max_levels=2"]


@pytest.fixture(scope="module")
def hosts():
    require_redis()
    if not can_make_namespaces():
        pytest.skip("network namespaces cannot be made here")
    with Network("head", "gpu", "cpu", "laptop") as (head, gpu, cpu, laptop):
        starting = ["treetune", "cluster", "up", f"--host={head.address}", "--cpus=1", "--gpus=0"]
        head.run(*starting, environment={"TREETUNE_MEMORY_GB": "0.05"})
        addresses = head.run("cat", "home/cluster.yaml").stdout
        joining = []
        for worker, size in [(gpu, ["--cpus=2", "--gpus=1"]), (cpu, ["--cpus=1", "--gpus=0"])]:
            worker.write("cluster.yaml", addresses)
            at = yaml.safe_load(addresses)["ray_nodes"]
            joining.append(worker.start("treetune", "cluster", "join", at, "--cluster=cluster.yaml", *size))
        laptop.write("home/cluster.yaml", addresses)
        laptop.write("rows.csv", customers("multiclass").to_csv(index=False))
        assert [process.wait(300) for process in joining] == [0, 0]
        yield head, gpu, cpu, laptop


def status(laptop, job):
    time.sleep(2)
    return json.loads(laptop.run("treetune", "status", job, "--json").stdout)


def trials_of(laptop, job):
    return json.loads(laptop.run(sys.executable, "-P", LEDGER, job).stdout)


def host_of(worker):
    return worker.partition(":")[0]


def test_an_open_cluster_answers_no_one_without_its_secrets(hosts):
    *_, laptop = hosts
    known = yaml.safe_load(laptop.run("cat", "home/cluster.yaml").stdout)
    flags = [f"--address={known['ray']}", f"--redis={known['redis']}", f"--mlflow={known['mlflow']}"]
    told = laptop.run("treetune", "cluster", "status", *flags, expect=1, environment={"TREETUNE_HOME": "stranger"})
    assert [line.split()[:2] for line in told.stdout.splitlines()] == [
        ["failed", p] for p in ("ray", "redis", "mlflow")
    ]
    assert told.stdout.count("wants") == 3


def test_parquet_is_scored_on_all_workers_as_on_one_machine(hosts, tmp_path):
    *_, laptop = hosts
    data = prepared("multiclass")
    saved_model(data, run_trial(data, "treenet", {"width": 16, "epochs": 3})).write(model := tmp_path / "model")
    rows = customers("multiclass", n_rows=30_000, seed=1).assign(id=range(30_000))
    rows.loc[[5, 29_000], "plan"] = "pluss"
    rows.to_parquet(folder := tmp_path / "rows", partition_cols=["tier"], index=False)
    address = yaml.safe_load(laptop.run("cat", "home/cluster.yaml").stdout)["ray"]
    command = ["treetune", "predict", model, folder, "--keep=id", "--keep=tier", f"--address={address}"]

    said = laptop.run(*command, f"--out={tmp_path / 'scores'}").stderr
    assert int(re.findall(r"30,000 answers are in .* Workers used: (\d+)", said)[0]) > 1
    assert "'plan' has a new category in 2 rows" in said
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "scores"),
        treetune.load(model).predict_frame(folder, keep=["id", "tier"]),
        check_dtype=False,
    )
    # Only the test's folder is shared. Each host has a disk of its own at this path.
    assert "does not see the folder scores" in laptop.run(*command, "--out=scores", expect=2).stderr
    assert laptop.run("ls", "-A", "scores").stdout == ""


def test_the_workers_sample_a_table_that_the_head_has_no_room_for(hosts, tmp_path):
    *_, laptop = hosts
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300_000, 10))).add_prefix("x")
    rows.assign(y=rows.x0 > 1).to_parquet(path := tmp_path / "rows.parquet")
    flags = ["--target=y", "--families=treenet", "--trials=1", "--set=treenet.epochs=2", "--wait", "--json"]
    result = json.loads(laptop.run("treetune", "submit", path.as_uri(), *flags).stdout)
    assert f"a sample: {result['data']['rows']:,} of its 300,000 rows, stratified by 'y'" in result["warnings"][0]
    assert result["picks"]["best"]["val_accuracy"] > 0.95
    assert "Workers draw a sample" in laptop.run("treetune", "logs", result["job"]).stdout


def test_one_job_has_trials_and_candidates_on_every_node_and_outlives_one(hosts):
    _, _, cpu, laptop = hosts
    laptop.run("treetune", "submit", "rows.csv", *ANT, *CANDIDATES, "--budget=1h", "--name=wide")

    def has_trials_on(node):
        time.sleep(2)  # each command takes a second of the two cores
        return re.search(rf" on {node}:\d+\) complete", laptop.run("treetune", "logs", "wide").stdout)

    for node in NODES:
        wait_for(lambda node=node: has_trials_on(node), 400)
    cpu.power_off()
    wait_for(lambda: status(laptop, "wide")["trials"]["failed"], 400)
    before = status(laptop, "wide")["trials"]["complete"]
    wait_for(lambda: status(laptop, "wide")["trials"]["complete"] > before, 400)
    laptop.run("treetune", "cancel", "wide")

    trials = [trial for trial in trials_of(laptop, "wide") if trial["treetune.state"] == "complete"]
    assert {(host_of(trial["treetune.worker"]), trial["gpus"]) for trial in trials} >= {
        ("head", 0),
        ("gpu", 0.25),
        ("cpu", 0),
    }
    assert {host_of(worker) for trial in trials for worker in trial["candidates"]} == NODES
    assert "version 1" in laptop.run("treetune", "promote", "wide", "--as=tiers").stdout


def test_a_trial_and_its_candidates_share_the_gpu_in_reused_processes(hosts):
    *_, laptop = hosts
    flags = [*ANT, *CANDIDATES, "--trials=2", "--parallel-trials=1", "--gpus-per-trial=0.5", "--name=halves", "--wait"]
    laptop.run("treetune", "submit", "rows.csv", *flags)
    trials = trials_of(laptop, "halves")
    assert [(host_of(trial["treetune.worker"]), trial["gpus"]) for trial in trials] == [("gpu", 0.5)] * 2
    workers = {worker for trial in trials for worker in trial["candidates"]}
    assert {host_of(worker) for worker in workers} == {"gpu"}
    assert len(workers) <= 3  # and not one for each of a dozen candidates
