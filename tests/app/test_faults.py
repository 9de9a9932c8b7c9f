"""Faults of a search on one machine."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hosts import Network
from ledger import audit, complete_trials
from support import can_make_namespaces, customers, n_complete, start, still_alive, treetune, wait_for

pytestmark = pytest.mark.slow
QUICK = ["--target=churn", "--folds=1", "--families=treenet", "--set=treenet.depth=2", "--set=treenet.heads=2"]


@pytest.fixture
def rows(tmp_path):
    customers().to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_a_killed_coordinator_is_resumed_while_another_search_shares_its_home(home, rows):
    slow = ["--set=treenet.width=8", "--set=treenet.epochs=100", "--set=treenet.batch_size=64", "--workers=1"]
    victim = start(home, "search", rows, *QUICK, *slow, "--trials=6", "--name=victim", "--json")
    other = start(home, "search", rows, *QUICK, *slow, "--trials=2", "--name=other", "--json")
    wait_for(lambda: n_complete(home, "victim"))
    children = psutil.Process(victim.pid).children(recursive=True)
    # Its workers are forks with the same command line.
    [coordinator] = [
        c for c in psutil.Process(victim.pid).children() if "treetune.search.local.entrypoint" in c.cmdline()
    ]
    coordinator.kill()
    stdout, stderr = victim.communicate(timeout=120)
    assert (victim.returncode, json.loads(stdout)["state"]) == (1, "interrupted")
    assert "treetune resume victim" in stderr
    assert not still_alive(children)

    finished = complete_trials("victim")
    result = json.loads(treetune(home, "resume", "victim", "--json").stdout)
    assert (result["state"], result["trials"]["complete"] + result["trials"]["pruned"]) == ("finished", 6)
    audit("victim", finished)
    assert json.loads(other.communicate(timeout=300)[0])["state"] == "finished"
    audit("other")

    assert json.loads(treetune(home, "resume", "victim", "--json").stdout) == result
    assert "victim local finished" in " ".join(treetune(home, "jobs").stdout.split())
    treetune(home, "delete", "other")
    assert [path.name for path in (home / "jobs").iterdir()] == ["victim"]
    assert len(list(home.glob("artifacts/models/*/artifacts/MLmodel"))) == len(result["picks"])


def test_a_search_whose_trials_all_diverge_or_raise_says_why_at_once(home, rows):
    pins = ["--set=treenet.learning_rate=1e30", "--set=treenet.epochs=5", "--set=treenet.width=8"]
    done = treetune(home, "search", rows, *QUICK, *pins, "--budget=1h", "--json", expect=1)
    result = json.loads(done.stdout)
    assert (result["state"], result["in_mlflow"]) == ("failed", True)
    assert 3 <= result["trials"]["failed"] <= 12
    assert "Training diverged" in done.stderr


def test_a_full_disk_stops_the_search_and_resume_ends_it_whole():
    if not can_make_namespaces():
        pytest.skip("a small file system cannot be mounted here")
    with Network("machine") as (machine,):
        machine.run("sh", "-c", "mkdir home && mount -t tmpfs -o size=60m none home")
        machine.write("rows.csv", customers().to_csv(index=False))
        pins = ["--set=treenet.width=64", "--set=treenet.epochs=30", "--trials=14", "--name=tight", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        search = machine.start("treetune", "search", "rows.csv", *QUICK, *pins, **pipes)
        machine.wait_until("test", "-d", "home/jobs/tight/trials/0", pause=0)
        machine.run("sh", "-c", "cat /dev/zero >home/filler", expect=None)
        stdout, stderr = search.communicate(timeout=300)
        assert (search.returncode, json.loads(stdout)["state"]) == (1, "interrupted"), stderr
        assert "The disk is full" in stderr
        assert "Traceback" not in stderr

        machine.run("rm", "home/filler")
        result = json.loads(machine.run("treetune", "resume", "tight", "--json").stdout)
        assert (result["state"], result["trials"]["complete"] + result["trials"]["pruned"]) == ("finished", 14)
        machine.run(sys.executable, "-P", Path(__file__).parents[1] / "ledger.py", "tight")
