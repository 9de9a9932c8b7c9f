"""The ANT that is only its root's solver."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from support import TARGETS, prepared, run_trial, saved_model

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.precedent import Precedent
from treetune.models.metrics import log_loss, rmse
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan
from treetune.workers.messages import TrialOrder
from treetune.workers.trial import Trial

LINEAR = {"linear": True}


def table(x, y, n_folds=1):
    return prepare_table(pd.DataFrame(x).add_prefix("x").assign(y=y), ["y"], n_folds=n_folds)


def correlated(n_rows=600):
    rng = np.random.default_rng(0)
    return rng, rng.normal(size=(n_rows, 6)) @ rng.normal(size=(6, 6))


def blobs(n_classes=60, n_rows=900):
    rng = np.random.default_rng(0)
    classes = np.arange(n_rows) % n_classes
    x = rng.normal(size=(n_classes, 30))[classes] + rng.normal(size=(n_rows, 30))
    return table(x, [f"class {number}" for number in classes])


def split(data):
    dataset = data.dataset
    x, y = dataset.examples.x.astype(float), dataset.examples.y
    x = (x - x.mean(0)) / x.std(0)
    train, validation = dataset.training_rows(0), dataset.validation_rows(0)
    return x[train], y[train], x[validation], y[validation]


def test_it_matches_a_tuned_ridge_regression_where_the_noise_is_tiny():
    rng, x = correlated()
    data = table(x, x @ rng.normal(size=6) + rng.normal(0, 0.01, len(x)))
    x, y, held_x, held_y = split(data)
    tuned = min(rmse(held_y, Ridge(alpha).fit(x, y).predict(held_x).reshape(-1, 1)) for alpha in (1e-4, 1e-2, 1))
    assert run_trial(data, "ant", LINEAR).scores["rmse"] < 1.02 * tuned


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_matches_a_tuned_logistic_regression(n_classes):
    rng, x = correlated()
    classes = (x @ rng.normal(size=(6, n_classes)) + rng.gumbel(size=(len(x), n_classes))).argmax(1)
    data = table(x, np.array(list("abcd"))[classes])
    x, y, held_x, held_y = split(data)
    rivals = [LogisticRegression(C=strength, max_iter=500).fit(x, y) for strength in (0.1, 1, 10, 100)]
    tuned = min(log_loss(held_y, rival.predict_proba(held_x)) for rival in rivals)
    assert run_trial(data, "ant", LINEAR).scores["log_loss"] < 1.02 * tuned


def test_many_separable_classes_are_told_apart_even_with_no_time():
    order = TrialOrder(0, "ant", FAMILIES["ant"].configure(LINEAR), "log_loss", 0, seconds=0, least_seconds=0)
    assert Trial(order, blobs().dataset).run().scores["accuracy"] > 0.95


def test_on_bins_it_is_an_additive_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (600, 2))
    data = table(x, x[:, 0] ** 2 + np.sin(2 * x[:, 1]))
    assert run_trial(data, "ant", LINEAR).scores["r2"] < 0.2
    assert run_trial(data, "ant", LINEAR | {"embedding": "bins"}).scores["r2"] > 0.98


def test_each_value_of_a_large_category_gets_its_own_score():
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 30, 900)
    y = rng.normal(size=30)[shops] + rng.normal(0, 0.01, len(shops))
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "y": y})
    assert run_trial(prepare_table(frame, ["y"], task="regression"), "ant", LINEAR).scores["r2"] > 0.99


@pytest.mark.parametrize("kind", TARGETS)
def test_with_every_kind_of_input_it_has_the_promised_size_and_loads_again(kind, tmp_path):
    data = prepared(kind)
    params = LINEAR | {"embedding": "periodic", "exact_values": True, "target_means": "all", "crosses": 4}
    result = run_trial(data, "ant", params)
    family = FAMILIES["ant"]
    assert result.fold_sizes[0] == (family.least_parameters(family.configure(params), data.dataset.problem), 1)
    saved_model(data, result).write(tmp_path)
    loaded = Predictor.load(tmp_path).predict_encoded(data.dataset.examples.x[data.dataset.validation_rows(0)])
    np.testing.assert_allclose(loaded, result.predictions, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("make", [blobs, prepared])
def test_a_refit_repeats_what_validation_chose(make):
    data = make()
    order = TrialOrder(0, "ant", FAMILIES["ant"].configure(LINEAR), "log_loss", 0)
    [member] = Trial(order, data.dataset).run().members
    refit = Trial(replace(order, precedent=Precedent((member.structure,), 0)), data.dataset).carry_out()
    assert refit.member.structure["recipe"] == pytest.approx(member.structure["recipe"])
    assert refit.member.weights != member.weights


@pytest.mark.parametrize(("kind", "pins", "reason"), [("binary", {"ant.width": 8}, "width"), ("images", {}, "table")])
def test_what_it_cannot_use_is_refused(kind, pins, reason):
    spec = make_spec({"set": {"ant.linear": True, **pins}})
    with pytest.raises(InputError, match=reason):
        make_plan(spec, prepared(kind).dataset.problem)
