"""Numbers of any size train as well as those near 1, and are answered in the user's units."""

import sqlite3
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

from treetune import TreeSearchRegressor, evaluate
from treetune.search.shipping.sql_export import model_as_sql

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.filterwarnings("error::RuntimeWarning")]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=list("abc"))
Y = 2 * X.a + np.abs(X.b) + 0.2 * RNG.normal(size=400)
SETTINGS = {
    "treenet": {"families": "treenet", "set": {"treenet.epochs": 15, "treenet.width": 16, "treenet.batch_size": 64}},
    "grown": {"families": "dndt", "set": {"dndt.mode": "grown", "dndt.rounds": 60}},
    "scorecard": {"scorecard": True},
    "readable": {"readable": True, "set": {"ant.teacher_rows": 0}},
}


@cache
def fitted(name, input_scale=1.0, target_scale=1.0):
    model = TreeSearchRegressor(trials=1, folds=1, random_state=0, **SETTINGS[name])
    return model.fit(X[:300] * input_scale, Y[:300] * target_scale)


def error(name, input_scale=1.0, target_scale=1.0):
    predicted = fitted(name, input_scale, target_scale).predict(X[300:] * input_scale) / target_scale
    return np.sqrt(np.mean((predicted - Y[300:]) ** 2))


@pytest.mark.parametrize("scales", [(1e30, 1e200), (1e-35, 1e-200), (9e14, 9e13), (1e-8, 1e-9)], ids=str)
@pytest.mark.parametrize("name", SETTINGS)
def test_the_error_is_that_at_scale_one(name, scales):
    assert error(name, *scales) < 1.3 * error(name) + 0.1
    assert fitted(name, *scales).val_error_ / scales[1] < 2 * fitted(name).val_error_


def test_intervals_reasons_scores_and_a_query_are_in_the_users_units():
    model = fitted("scorecard", 1e30, 1e200)
    rows = X[300:] * 1e30
    answers = model.predictor_.predict_frame(rows, reasons=1, interval=0.8)
    assert 0.6 < (Y[300:] * 1e200).between(answers.lower, answers.upper).mean() < 0.98
    np.testing.assert_allclose(answers.base + answers.reason_1_effect + answers.other_effects, answers.prediction)
    scored = evaluate(model, rows.assign(y=Y[300:] * 1e200))
    assert scored.models[0].error == pytest.approx(1e200 * error("scorecard", 1e30, 1e200))
    assert "a (in 1e29)" in str(model.predictor_.explain().figures)

    database = sqlite3.connect(":memory:")
    rows.to_sql("data", database)
    queried = pd.read_sql(model_as_sql(model.predictor_, "sqlite").text, database)
    np.testing.assert_allclose(queried.prediction, answers.prediction)


def test_an_estimator_takes_polars_as_it_does_pandas():
    model = TreeSearchRegressor(trials=1, folds=1, random_state=0, **SETTINGS["grown"])
    model.fit(pl.from_pandas(X[:300]), pl.from_pandas(Y[:300]))
    np.testing.assert_allclose(model.predict(pl.from_pandas(X)), fitted("grown").predict(X))
