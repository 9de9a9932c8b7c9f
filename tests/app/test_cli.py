import io
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from rule_reader import PrintedRules
from sklearn.metrics import log_loss
from support import customers, treetune

from treetune import cli


def test_the_json_is_the_contracts(job):
    result = job.result
    assert (result["job"], result["state"], result["metric"]) == ("churn", "finished", "log_loss")
    assert result["trials"]["complete"] + result["trials"]["pruned"] == 30
    assert (result["trials"]["pruned"] > 0, result["trials"]["failed"]) == (True, 0)
    assert result["data"]["columns"] == {"age": "number", "income": "number", "plan": "category", "city": "category"}
    assert list(result["picks"]) == ["best", "single", "small", "readable", "scorecard"]
    for pick in result["picks"].values():
        assert {"model_uri", "family", "params", "leaves", "val_error", "test_error", "test_accuracy"} <= pick.keys()
        assert pick["latency_ms"] > 0
        assert ("val_oracle_accuracy" in pick) == (pick["family"] == "treenet")
        assert pick["test_error"] < result["baselines"]["constant"]["test_error"]


def test_the_terminal_shows_a_leaderboard_and_no_library_noise(job):
    for expected in ("best", "linear", "constant", "treetune promote churn --as churn"):
        assert expected in job.stderr
    for noise in ("INFO", "WARNING", "Ray", "mlflow"):
        assert noise not in job.stderr


def test_a_promoted_model_predicts_what_the_search_scored(job):
    treetune(job.home, "promote", "churn", "--as", "churn", cwd=job.folder)
    done = treetune(job.home, "predict", "models:/churn@champion", "test.csv", cwd=job.folder)
    predictions = pd.read_csv(io.StringIO(done.stdout))
    assert predictions.columns.tolist() == ["prediction", "proba_no", "proba_yes"]
    scored = log_loss(pd.read_csv(job.folder / "test.csv").churn, predictions.proba_yes)
    assert scored == pytest.approx(job.result["picks"]["best"]["test_error"])
    assert not done.stderr
    assert not {"mlruns", "mlflow.db"} & {path.name for path in job.folder.iterdir()}


def test_the_readable_picks_printed_rules_predict_what_the_search_scored(job):
    rules, rows = PrintedRules(treetune(job.home, "explain", "churn:readable").stdout), customers(seed=1, n_rows=150)
    pick = job.result["picks"]["readable"]
    assert (pick["family"], pick["leaves"] <= 32, rows.income.isna().any()) == ("ant", True, True)
    assert log_loss(rows.churn, rules.predict(rows, ["no", "yes"])) == pytest.approx(pick["test_error"])


def test_a_jobs_name_is_not_given_twice(job):
    done = treetune(job.home, "search", "train.csv", "--target", "churn", "--name", "churn", cwd=job.folder, expect=2)
    assert "already exists" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search missing.csv --target churn", "There is no file missing.csv"),
        ("search empty.csv --target churn", "is empty"),
        ("search one.csv --target churn", "only one class"),
        ("search train.csv --target chrun", "Did you mean 'churn'"),
        ("search train.csv --target churn --families ants", "Did you mean 'ant'"),
        ("search train.csv --target churn --set ant.width", "FAMILY.PARAM=VALUE"),
        ("predict nothing train.csv", "There is no job"),
        ("predict nothing train.csv --out train.csv", "would overwrite"),
    ],
)
def test_bad_input_gets_status_2_and_one_message(arguments, message, tmp_path, home):
    customers().to_csv(tmp_path / "train.csv", index=False)
    customers().assign(churn="no").to_csv(tmp_path / "one.csv", index=False)
    (tmp_path / "empty.csv").touch()
    done = treetune(home, *arguments.split(), cwd=tmp_path, expect=2)
    assert message in done.stderr
    assert (len(done.stderr.splitlines()), done.stdout) == (1, "")
    assert not (home / "jobs").exists()


@pytest.mark.parametrize("module", ["cli", "api", "search.cluster.job", "search.cluster.entrypoint"])
def test_a_command_starts_without_the_heavy_libraries(module):
    heavy = {"torch", "ray", "mlflow", "optuna", "pandas", "numpy"}
    code = f"import sys, treetune.{module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == "set()"


def test_an_error_in_cleaning_up_after_ctrl_c_ends_the_command_as_ctrl_c_does(monkeypatch):
    def interrupted():
        try:
            raise KeyboardInterrupt
        finally:
            raise RuntimeError("The transaction is closed.")

    monkeypatch.setattr(cli, "app", interrupted)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with pytest.raises(SystemExit, match="130"):
        cli.main()
