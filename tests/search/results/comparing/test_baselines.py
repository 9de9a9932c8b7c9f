import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor
from support import TARGETS, customers, prepared, reviews, wait_for

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS, get_metric
from treetune.search.results.comparing import baseline_models, baselines
from treetune.search.results.comparing.baseline_models import CART_LEAVES
from treetune.search.results.comparing.baselines import Baselines


def begin(data):
    fitting = Baselines(data.dataset, data.test, get_metric(DEFAULT_METRICS[data.dataset.problem.task]))
    fitting.start()
    return fitting


@pytest.mark.parametrize("kind", ["multiclass", "several"])
def test_each_beats_the_constant_on_the_searchs_folds_and_on_new_values(kind):
    test = customers(kind, seed=1).assign(city="nowhere")
    scores, warnings = begin(prepare_table(customers(kind), TARGETS[kind], test=test, n_folds=2)).finish(600)
    assert ([*scores], warnings) == (["constant", "linear", "cart", "boosted"], [])
    constant = scores.pop("constant")
    for own in scores.values():
        assert own.val_error < 0.8 * constant.val_error
        assert own.test_error < 0.8 * constant.test_error


@pytest.mark.parametrize("metric", ["rmsle", "mape"])
def test_under_a_relative_metric_they_learn_the_logarithm(metric):
    rows = pd.DataFrame({"x": np.linspace(5, 12, 200)})
    fitting = Baselines(prepare_table(rows.assign(y=np.exp(rows.x)), ["y"]).dataset, None, get_metric(metric))
    fitting.start()
    assert fitting.finish(600)[0]["linear"].val_error < 0.02


def test_none_is_negative_for_a_target_that_never_is():
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 200)})
    dataset = prepare_table(rows.assign(y=rows.x.clip(lower=0)), ["y"]).dataset
    assert baselines.fit_baseline(dataset, "linear").validation_predictions.min() == 0


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_the_linear_model_reads_words_and_the_trees_do_without(kind):
    data = prepare_table(reviews(kind), TARGETS[kind], test=reviews(kind, seed=1), n_folds=2)
    scores, warnings = begin(data).finish(600)
    assert not warnings
    assert scores["linear"].test_error < 0.7 * scores["boosted"].test_error


def test_the_smaller_carts_are_those_that_scikit_learn_would_grow():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3))).add_prefix("x")
    dataset = prepare_table(rows.assign(y=rows.x0 * rows.x1 + rows.x2), ["y"], n_folds=1).dataset
    x, y = dataset.examples.x, dataset.examples.y
    for n_leaves, predict in zip(CART_LEAVES, baseline_models._fit_cart(dataset, np.arange(len(y))), strict=True):
        leaves = DecisionTreeRegressor(max_leaf_nodes=n_leaves, min_samples_leaf=5).fit(x, y).apply(x)
        assert len(set(zip(leaves, predict(x)[:, 0], strict=True))) == len(set(predict(x)[:, 0])) == n_leaves


def test_one_that_hangs_or_fails_is_dropped_alone(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(baselines, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(baseline_models, "_fit_linear", lambda *arguments: released.wait())
    monkeypatch.setattr(baseline_models, "_fit_boosted", lambda *arguments, n_trees: 1 / 0)
    running = begin(prepared())
    wait_for(lambda: len(running._outcomes) == 3)
    scores, warnings = running.finish(0)
    released.set()
    assert [*scores] == ["constant", "cart"]
    assert warnings[0] == "The linear baseline did not finish within the budget."
    assert "boosted baseline failed with ZeroDivisionError" in warnings[1]


def test_lone_rows_and_empty_columns_do_no_harm_and_too_many_classes_leave_boosting_out():
    rows = customers().assign(rare=[1.0, 2.0] + [np.nan] * 398)
    rows.loc[0, "churn"] = "lonely"
    assert begin(prepare_table(rows, ["churn"], n_folds=2)).finish(600)[1] == []
    many = rows.assign(churn=[f"class {n % 80}" for n in range(400)])
    scores, warnings = begin(prepare_table(many, ["churn"], n_folds=2)).finish(600)
    assert [*scores] == ["constant", "linear", "cart"]
    assert "80 outputs" in warnings[0]


def test_the_linear_model_does_not_overfit_a_wide_table():
    x = np.random.default_rng(0).normal(size=(300, 150))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] + np.random.default_rng(1).logistic(size=300) > 0)
    scores, _ = begin(prepare_table(table, ["y"])).finish(600)
    assert scores["linear"].val_error < 1.05 * scores["constant"].val_error
