import os

import mlflow
import pytest
from support import customers

import treetune

QUICK = {"families": "treenet", "trials": 2, "folds": 1, "set": {"treenet.epochs": 30}, "progress": False}


@pytest.mark.slow
def test_a_search_on_a_frame_honours_the_tracking_uri_and_leaves_the_users_state_alone(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///relative.db")
    rows = customers("several")
    with mlflow.start_run() as own:
        before = dict(os.environ)
        result = treetune.run(rows, ["spend", "visits"], test=customers("several", seed=1), metric="r2", **QUICK)
        assert dict(os.environ) == before
        assert mlflow.active_run() is own
    assert not mlflow.get_run(own.info.run_id).data.metrics
    assert "mlflow.parentRunId" not in mlflow.get_run(result.run_id).data.tags
    assert result.tracking_uri == f"sqlite:///{tmp_path}/relative.db"
    assert not (home / "mlflow.db").exists()
    assert result.picks["best"].test_error < 0.2
    assert treetune.load(result.picks["best"].model_uri).predict(rows).shape == (400, 2)
    assert result.load("single").predict(rows.head(3)).shape == (3, 2)


@pytest.mark.slow
def test_the_picks_survive_an_mlflow_that_refuses_every_write(tmp_path, monkeypatch):
    (tmp_path / "broken.db").write_text("not a database, but long enough to be taken for one" * 10)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/broken.db")
    result = treetune.run(customers("multiclass"), "tier", metric="oracle_accuracy", **QUICK)
    assert (result.state, result.run_id) == ("finished", None)
    assert "which is safe on disk" in result.warnings[-1]
    best = result.picks["best"]
    assert best.val_error == pytest.approx(1 - best.val_oracle_accuracy)
    assert set(treetune.load(best.model_uri).predict(customers())) == {"007", "12", "B"}


def test_bad_input_is_an_input_error():
    with pytest.raises(treetune.InputError, match="Did you mean 'churn'"):
        treetune.run(customers(), "chrun")
