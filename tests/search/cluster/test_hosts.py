"""A head, a worker with a logical GPU, a worker without, and a laptop. They share a network and nothing else."""

import json
import re
import sys
import time
from pathlib import Path

import pytest
import yaml
from hosts import Network
from support import can_make_namespaces, customers, require_redis, wait_for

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
        head.run("treetune", "cluster", "up", f"--host={head.address}", "--cpus=1", "--gpus=0")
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
