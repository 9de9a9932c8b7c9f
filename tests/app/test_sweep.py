import html
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import customers, prepared, run_trial, treetune

from treetune import load, status
from treetune.search.tracking.client import open_client

PINS = [f"--set=treenet.{pin}" for pin in ("width=8", "epochs=3", "heads=3", "optimizer=adamw", "embedding=none")]


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    """A real sweep of two rounds."""
    home = tmp_path_factory.mktemp("home")
    customers().to_csv(home / "train.csv", index=False)
    arguments = ["--target=churn", "--sweep=treenet.k=3,1,2", *PINS, "--folds=2", "--trials=6", "--name=k", "--json"]
    done = treetune(home, "search", home / "train.csv", *arguments)
    return SimpleNamespace(home=home, stderr=done.stderr, result=json.loads(done.stdout))


@pytest.fixture
def sweep(finished_sweep, monkeypatch):
    monkeypatch.setenv("TREETUNE_HOME", str(finished_sweep.home))
    return finished_sweep


def test_the_result_has_each_value_in_its_order_and_the_job_has_picks(sweep):
    entries = sweep.result["sweep"]
    assert [(entry["value"], entry["trials"]) for entry in entries] == [(3, [0, 3]), (1, [1, 4]), (2, [2, 5])]
    assert all(0 < entry["std_error"] < entry["val_error"] and not entry["cut_short"] for entry in entries)
    assert all(entry["val_oracle_accuracy"] > entry["val_accuracy"] and entry["latency_ms"] for entry in entries)
    assert sweep.result["trials"] == {"complete": 6, "pruned": 0, "failed": 0}
    assert set(sweep.result["picks"]) == {"best", "single", "small"}
    assert status("k").as_dict()["sweep"] == entries


def test_mlflow_has_the_table_and_trials_that_differ_in_the_value_alone(sweep, tmp_path):
    client = open_client()
    run_id = sweep.result["run_id"]
    children = client.search_runs([client.get_run(run_id).info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")
    assert len({json.dumps(run.data.params | {"k": ""}, sort_keys=True) for run in children}) == 1
    for entry in sweep.result["sweep"]:
        errors = [run.data.metrics["val_error"] for run in children if run.data.params["k"] == str(entry["value"])]
        assert len(set(errors)) == 2
        assert entry["val_error"] == pytest.approx(np.mean(errors))
    client.download_artifacts(run_id, "sweep.json", tmp_path)
    assert json.loads((tmp_path / "sweep.json").read_text())["sweep"] == sweep.result["sweep"]


def test_the_terminal_and_the_report_show_the_same_figures(sweep):
    report = html.unescape((sweep.home / "jobs/k/report.html").read_text())
    figures = re.findall(r"^ [123] +(\d\.\d+)±(\d\.\d+)", sweep.stderr, re.MULTILINE)
    assert [float(error) for error, _ in figures] == pytest.approx(
        [entry["val_error"] for entry in sweep.result["sweep"]], abs=0.01
    )
    assert all(f"{error} ± {std_error}" in report for error, std_error in figures)
    assert report.count('class="error-bar"') == 3 + 2 + 3 + 3  # errors, differences, accuracies and oracles
    assert "Sweeping treenet.k over 3, 1, 2" in sweep.stderr
    assert f"{figures[0][0]}±{figures[0][1]}" in treetune(sweep.home, "status", "k").stdout


def test_a_flag_that_is_given_twice_is_refused(home):
    done = treetune(home, "search", "x.csv", "--sweep=treenet.k=1,2", "--sweep=treenet.heads=2,3", expect=2)
    assert "a sweep varies one parameter" in done.stderr


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("treenet", {"width": 4, "epochs": 2}),
        ("dndt", {"mode": "grown", "rounds": 20}),
        ("ant", {"width": 4, "epochs": 1, "growth_epochs": 1, "max_levels": 1}),
    ],
)
def test_a_trial_says_whether_the_clock_cut_it_short(family, params):
    data = prepared()
    assert "cut_short" not in run_trial(data, family, params).metrics
    endless = {"rounds": 10**6, "shrinkage": 1e-4} if "rounds" in params else {"epochs": 10**6}
    assert run_trial(data, family, params | endless, seconds=0.1).metrics["cut_short"] == 1


@pytest.mark.slow
def test_values_that_change_nothing_give_the_same_weights_and_one_that_fails_spoils_nothing(home, tmp_path):
    """A table has no backbone, so only a seed or a fold of their own could set the first sweep's values apart."""
    customers().to_csv(tmp_path / "train.csv", index=False)
    common = ["search", tmp_path / "train.csv", "--target=churn", "--folds=2", "--json"]
    idle = ["--sweep=treenet.backbone_side=100,200", *PINS, "--trials=4", "--name=idle"]
    result = json.loads(treetune(home, *common, *idle).stdout)
    answers = [load(f"idle:{number}").predict_proba(customers(seed=1)) for number in range(4)]
    assert (answers[0] == answers[1]).all()
    assert (answers[2] == answers[3]).all()
    assert (answers[0] != answers[2]).any()
    assert any("very same predictions" in warning for warning in result["warnings"])

    done = treetune(home, *common, "--sweep=treenet.learning_rate=1e30,0.01", *PINS, "--trials=2")
    diverged, sound = json.loads(done.stdout)["sweep"]
    assert (diverged["val_error"], diverged["failed"], sound["difference"]) == (None, 1, 0)
    assert "diverged" in diverged["reason"]
    assert re.search(r"1e\+30 +failed", done.stderr)
