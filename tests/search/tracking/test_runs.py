import getpass
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend
from support import customers

import treetune
from treetune.search.tracking.client import open_client


def runs(job):
    client = open_client()
    parent = client.get_run(job.result["run_id"])
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    return client, parent, children


def test_a_job_is_a_parent_run(job):
    client, parent, _ = runs(job)
    assert parent.info.status == "FINISHED"
    assert (parent.data.tags["treetune.job"], parent.data.tags["treetune.kind"]) == ("churn", "job")
    assert {"treetune.data_digest", "treetune.version.torch"} <= parent.data.tags.keys()
    assert parent.data.metrics["best.test_error"] == job.result["picks"]["best"]["test_error"]
    assert {"job.yaml", "leaderboard.json"} <= {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert parent.info.artifact_uri.startswith(job.home.as_uri())


def test_the_jobs_own_figures_are_those_of_best(job):
    _, parent, _ = runs(job)
    for name in ("val_error", "test_error", "params", "leaves"):
        assert parent.data.metrics[name] == job.result["picks"]["best"][name]
    assert "cells" not in parent.data.metrics


def test_every_run_has_its_data_and_user_and_a_trial_its_shape_and_only_settings_in_effect(job):
    _, parent, children = runs(job)
    for run in (parent, *children):
        assert (run.info.user_id, run.inputs.dataset_inputs[0].dataset.name) == (getpass.getuser(), "train.csv")
    for run in children:
        params = run.data.params
        assert not {"backbone_side", "augment", "target_scale", "word_flags"} & params.keys()
        assert ("n_bins" in params) == (params.get("embedding") == "bins")
        assert ("shrinkage" in params) == (params.get("mode") == "grown" or "readable" in params)
        if params["family"] == "treenet":
            assert f": {params['heads']} heads, {params['depth']} x {params['width']}" in run.info.run_name


def test_each_trial_is_one_child_run_in_its_true_state(job):
    _, _, children = runs(job)
    assert sorted(int(run.data.tags["treetune.trial"]) for run in children) == list(range(30))
    assert Counter(run.data.tags["treetune.state"] for run in children) == Counter(job.result["trials"])
    assert {(run.data.tags["treetune.state"], run.info.status) for run in children} == {
        ("complete", "FINISHED"),
        ("pruned", "KILLED"),
    }


def test_the_study_records_the_same_states(job):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(job.home / "jobs/churn/study.journal")))
    trials = [t for t in optuna.load_study(study_name="job", storage=storage).trials if "record" in t.user_attrs]
    assert Counter(trial.state.name.lower() for trial in trials) == Counter(job.result["trials"])


def test_each_family_logs_its_own_findings(job):
    client, _, children = runs(job)
    children = [run for run in children if not {"readable", "scorecard"} & run.data.params.keys()]
    complete = {run.data.tags["treetune.family"]: run for run in children if run.info.status == "FINISHED"}
    for run in complete.values():
        assert {"val_error", "params", "leaves", "latency_ms"} <= run.data.metrics.keys()
        assert len(client.get_metric_history(run.info.run_id, "val_loss")) > 3
    assert {"val_accuracy", "val_oracle_accuracy"} <= complete["treenet"].data.metrics.keys()
    assert complete["treenet"].data.params["width"] in ("8", "16")
    assert "active_cuts" in complete["dndt"].data.metrics
    growth = json.loads(Path(complete["ant"].info.artifact_uri.removeprefix("file://"), "growth.json").read_text())
    assert {"leaf", "decision", "val_loss_before", "candidates"} <= growth[0].keys()
    assert {"kind", "val_loss", "worker", "started", "ended"} <= growth[0]["candidates"][0].keys()


@pytest.mark.parametrize("pick", ["best", "single", "small"])
def test_a_logged_pick_predicts_on_the_raw_frame(job, pick, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", job.result["tracking_uri"])
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    model = mlflow.pyfunc.load_model(job.result["picks"][pick]["model_uri"])
    rows = customers()
    expected = treetune.load(f"churn:{pick}").predict_frame(rows)
    pd.testing.assert_frame_equal(model.predict(rows), expected)
    pd.testing.assert_frame_equal(model.predict(rows.astype({"plan": "category", "age": "Int64"})), expected)
    asked = {"threshold": 0.1, "reasons": 1, "unfamiliar": True}
    pd.testing.assert_frame_equal(
        model.predict(rows[:5], asked), treetune.load(f"churn:{pick}").predict_frame(rows[:5], **asked)
    )
    assert len(model.predict(rows.assign(plan=None, age=np.nan))) == len(rows)


def test_a_logged_model_carries_its_code_for_where_treetune_is_not_installed(job):
    model_id = job.result["picks"]["single"]["model_uri"].removeprefix("models:/")
    folder = open_client().get_logged_model(model_id).artifact_location
    code = (
        "import sys, mlflow, pandas\n"
        "sys.path[:] = [path for path in sys.path if '__editable__' not in path]\n"
        f"answers = mlflow.pyfunc.load_model({folder!r}).predict(pandas.read_csv({str(job.folder / 'test.csv')!r}))\n"
        "print(len(answers), 'treetune.zip' in sys.modules['treetune'].__file__, 'ray' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["150", "True", "False"], done.stderr
