"""The grown forest, against the library that grows it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from catboost import CatBoost
from support import customers, prepared, run_trial, saved_model

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Feature, Problem
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.grown.boosting import Booster, Pace
from treetune.models.predictor import Predictor
from treetune.models.training.deadline import Deadline
from treetune.models.training.neural_tree import count_parameters

GROWN = {"mode": "grown", "rounds": 60, "depth": 3, "shrinkage": 0.2}


def made_up(task, n_outputs, n_rows=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 4)).round(1).astype(np.float32)
    scores = np.sin(x[:, :n_outputs]) * x[:, 3:] + rng.normal(0, 0.1, (n_rows, n_outputs))
    y = scores.argmax(1) if task == "classification" else scores.astype(np.float32)
    features = tuple(Feature(f"x{place}") for place in range(4))
    return Problem(task, tuple(map(str, range(n_outputs))), n_rows, features), Examples(x, y)


@pytest.mark.parametrize(
    ("task", "n_outputs"), [("classification", 2), ("classification", 3), ("regression", 1), ("regression", 2)]
)
def test_our_module_gives_the_scores_of_the_grown_trees(task, n_outputs, monkeypatch):
    grown = []
    fit = CatBoost.fit
    monkeypatch.setattr(CatBoost, "fit", lambda model, *given, **named: grown.append(fit(model, *given, **named)))
    problem, rows = made_up(task, n_outputs)
    forest = Booster(DNDTConfig(mode="grown", depth=4), problem, rows, None).grow(Pace(30, 0.2), Deadline())
    ours = forest.tree_scores(torch.from_numpy(rows.x)).sum(0).detach().numpy()
    np.testing.assert_allclose(ours, grown[0].predict(rows.x).reshape(ours.shape), atol=1e-5)
    assert np.abs(ours).max() > 0.1


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression", "several"])
def test_a_forest_learns_and_answers_alike_once_saved(kind, tmp_path):
    data = prepared(kind)
    result = run_trial(data, "dndt", GROWN)
    assert result.scores["accuracy" if "accuracy" in result.scores else "r2"] > 0.75
    saved_model(data, result).write(tmp_path / "model")
    x = data.dataset.examples.x[data.dataset.validation_rows(0)]
    np.testing.assert_allclose(Predictor.load(tmp_path / "model").predict_encoded(x), result.predictions, rtol=1e-5)


def test_predicting_needs_no_catboost(tmp_path):
    data = prepared()
    saved_model(data, run_trial(data, "dndt", GROWN)).write(tmp_path / "model")
    customers(n_rows=3).to_csv(tmp_path / "rows.csv", index=False)
    program = (
        "import sys, treetune; sys.modules['catboost'] = None; print(len(treetune.load('./model').predict('rows.csv')))"
    )
    done = subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "3", done.stderr


def test_growth_ends_when_trees_stop_paying():
    result = run_trial(prepared(), "dndt", GROWN | {"rounds": 5000})
    assert 5 < result.metrics["grown_trees"] < 1000


def test_a_forest_stays_within_the_limit_on_parameters():
    data = prepared("multiclass")
    predictor = Predictor(saved_model(data, run_trial(data, "dndt", GROWN, max_params=300)))
    assert 150 < count_parameters(predictor.members[0]) <= 300


@pytest.mark.parametrize("case", ["constant inputs", "constant target", "a class is absent"])
def test_rows_with_nothing_to_learn_give_a_forest_all_the_same(case):
    problem, rows = made_up("classification", 3)
    x = np.zeros_like(rows.x) if case == "constant inputs" else rows.x
    y = {"constant target": np.zeros_like(rows.y), "a class is absent": rows.y % 2 * 2}.get(case, rows.y)
    booster = Booster(DNDTConfig(mode="grown"), problem, Examples(x, y), rows)
    probabilities = booster.grow(Pace(20, 0.1), Deadline())(torch.from_numpy(x)).softmax(1).mean(0)
    assert probabilities.tolist() == pytest.approx(np.bincount(y, minlength=3) / len(y), abs=0.05)
