import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from support import customers, reviews

from treetune import InputError, SearchFailedError, TreeSearchClassifier, TreeSearchRegressor

TINY = {"trials": 1, "folds": 1, "families": "treenet", "random_state": 0}
TINY["set"] = {
    "treenet": {"epochs": 12, "width": 16, "heads": 2, "batch_size": 64, "learning_rate": 0.03, "embedding": "none"}
}
SHORT = {"ant": {"epochs": 3, "width": 8, "max_levels": 1, "growth_epochs": 2, "teacher_rows": 0}}
SHORT |= {"dndt": {"epochs": 3}, "treenet": {"epochs": 3, "width": 8}}

pytestmark = pytest.mark.filterwarnings("ignore:Column .* gives the target away")


def split(kind="binary", n_rows=200):
    frame = customers(kind, n_rows)
    return frame.iloc[:, :4], frame.iloc[:, 4:].squeeze()


@parametrize_with_checks([TreeSearchClassifier(**TINY), TreeSearchRegressor(**TINY)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("TreeSearchRegressor", TreeSearchRegressor(**TINY))


def test_it_cross_validates_in_a_pipeline():
    x, y = split("regression", 300)
    pipeline = make_pipeline(StandardScaler(), TreeSearchRegressor(**TINY))
    assert cross_val_score(pipeline, x[["age", "income"]].to_numpy(), y, cv=2).min() > 0.4


def test_a_regressor_by_rmsle_trains_on_the_logarithm_and_refuses_a_negative_target():
    x, y = split("regression", 300)
    members = TreeSearchRegressor(**TINY, metric="rmsle").fit(x, y).predictor_.members
    assert {member.config.target_scale for member in members} == {"log"}
    with pytest.raises(InputError, match="not defined for negative values"):
        TreeSearchRegressor(**TINY, metric="rmsle").fit(x, -y)


def test_a_column_that_is_declared_text_is_read_by_its_words():
    rows = reviews()
    x = pd.DataFrame({"verdict": rows.review.str.split().str[-1].str[:5], "age": rows.age})
    model = TreeSearchClassifier(**TINY, columns={"verdict": "text"}).fit(x, rows.churn)
    assert model.predictor_.schema.columns[0].kind == "text"
    assert model.predict(pd.DataFrame({"verdict": ["SUPER", "Awful"], "age": 50})).tolist() == ["yes", "no"]


def test_a_seed_repeats_a_search_of_every_family_and_leaves_no_trace(home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(home))  # a folder, which a job would refuse
    (x, y), before = split("multiclass"), torch.get_rng_state()
    first = TreeSearchClassifier(set=SHORT, folds=1, random_state=1).fit(x, y)
    assert torch.equal(torch.get_rng_state(), before)
    assert not home.exists()
    assert first.classes_.tolist() == ["007", "12", "B"]
    np.testing.assert_array_equal(clone(first).fit(x, y).predict_proba(x), first.predict_proba(x))
    joblib.dump(first, tmp_path / "model.joblib")
    np.testing.assert_array_equal(joblib.load(tmp_path / "model.joblib").predict_proba(x), first.predict_proba(x))


def test_a_readable_fit_explains_itself_in_the_frames_names():
    x, y = split()
    pins = {"ant": {"rounds": 1, "teacher_rows": 0, "epochs": 2}}
    model = TreeSearchClassifier(readable=True, trials=1, folds=1, set=pins, random_state=0).fit(
        x.set_axis(x.index + 7), y
    )
    rules = "\n".join(model.predictor_.explain().rules)
    assert "age" in rules and '"yes"' in rules
    assert model.score(x, y) > 0.8


@pytest.mark.parametrize("labels", [("a", " a"), ("", "b"), ("1", "NA"), (10, 9), (True, False), ("1", "1.0")])
def test_any_labels_come_back_as_they_were(labels):
    x = pd.DataFrame({"y": np.arange(120)})  # it counts the rows, and has the target's default name
    y = np.array(labels)[(x["y"] > 60).astype(int)]
    assert TreeSearchClassifier(**TINY).fit(x, y).predict(x.iloc[[0, -1]]).tolist() == list(labels)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"pick": "smal"}, InputError, "Did you mean 'small'"),
        ({"pick": "readable"}, InputError, "no room"),
        ({"metric": "rmse"}, InputError, "is for regression"),
        ({"max_latency_ms": 1e-6}, SearchFailedError, "The nearest is trial 0"),
    ],
)
def test_what_cannot_be_met_is_said(settings, error, message):
    with pytest.raises(error, match=message):
        TreeSearchClassifier(**TINY, **settings).fit(*split())


def test_a_fit_in_the_process_loads_neither_ray_nor_mlflow():
    code = (
        f"import sys, treetune; treetune.TreeSearchRegressor(**{TINY}).fit([[n % 7] for n in range(20)], range(20));"
        "assert not {'ray', 'mlflow'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert "study" not in done.stderr


@pytest.mark.slow
def test_the_ray_backend_leaves_an_ordinary_job(home):
    x, y = split("several")
    model = TreeSearchRegressor(**TINY, backend="ray").fit(x, y)
    assert (home / "jobs" / model.job_).is_dir()
    np.testing.assert_allclose(model.predict(x), TreeSearchRegressor(**TINY).fit(x, y).predict(x), rtol=1e-4)


def test_weights_tilt_the_model_and_a_cost_ratio_its_threshold():
    x, y = split()
    shuffled = np.random.default_rng(0).permutation(y)
    weights = np.where(shuffled == "yes", 7.5, 0.5)
    plain, tilted = (
        TreeSearchClassifier(**TINY).fit(x, shuffled, each).predict_proba(x)[:, 1].mean() for each in (None, weights)
    )
    assert tilted > plain + 0.25
    model = TreeSearchClassifier(**TINY | {"folds": 3}, cost_ratio=20, positive=0).fit(x, (y == "yes").astype(int))
    np.testing.assert_array_equal(model.predict(x) == 0, model.predict_proba(x)[:, 0] >= model.threshold_)
    assert (model.predict(x) == 0).mean() > (model.predict(x, threshold=0.5) == 0).mean()
    assert model.reasons(x[5:8], 1).index.tolist() == [5, 6, 7]


def test_a_function_judges_a_regressor_that_gives_intervals():
    x, y = split("regression")

    def worst(y_true, y_pred):
        return np.abs(y_true - y_pred).max()

    model = TreeSearchRegressor(**TINY | {"folds": 3}, metric=worst).fit(x, y)
    assert model.predictor_.saved.provenance["metric"] == "worst"
    assert model.val_error_ > 2 * np.abs(model.predict(x) - y).mean()
    lower, upper = model.predict_interval(x, 0.8).T
    assert 0.75 < y.between(lower, upper).mean() < 0.97
