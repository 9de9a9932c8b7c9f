import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support import prepared, run_trial

from treetune.models.base.learner import TooLargeError
from treetune.models.base.precedent import Precedent
from treetune.models.loading import load_member
from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.registry import FAMILIES
from treetune.workers.messages import BEST_EPOCHS, FIRST_FOLD_ERROR, SHORT_RUN_SHARE, TrialOrder
from treetune.workers.trial import Trial

SMALL = {"width": 8, "epochs": 20}


@pytest.mark.parametrize("n_folds", [1, 4])
def test_a_trial_passes_two_rungs_and_predicts_every_validation_row(n_folds):
    data = prepared(n_folds=n_folds)
    rungs = []
    result = run_trial(data, "treenet", SMALL, on_rung=rungs.append)
    assert [rung.step for rung in rungs] == [0, 1]
    assert len(result.members) == n_folds
    assert len(result.predictions) == (data.dataset.folds >= 0).sum()


def test_only_families_with_heads_report_an_oracle_unasked():
    assert "oracle_accuracy" in run_trial(prepared(), "treenet", SMALL).scores
    assert "oracle_accuracy" not in run_trial(prepared(), "dndt", {"epochs": 1}).scores


def test_a_model_over_the_limit_is_not_trained():
    with pytest.raises(TooLargeError, match="--max-params is 100"):
        run_trial(prepared(), "treenet", SMALL, max_params=100)


RESUMED = {
    "stacked treenet": ("treenet", "binary", {"width": 8, "epochs": 3}),
    "treenet on a log scale": ("treenet", "regression", {"width": 8, "epochs": 3, "target_scale": "log"}),
    "ant": ("ant", "multiclass", {"width": 4, "epochs": 2, "growth_epochs": 1, "max_levels": 1}),
    "soft forest": ("dndt", "several", {"trees": 4, "epochs": 3}),
    "grown forest": ("dndt", "binary", {"mode": "grown", "rounds": 10, "depth": 2, "target_means": "all"}),
}


def order_for(dataset, family, params, **fields):
    config = FAMILIES[family].configure(params)
    return TrialOrder(0, family, config, DEFAULT_METRICS[dataset.problem.task], seed=0, **fields)


@pytest.mark.parametrize("name", RESUMED)
def test_a_trial_that_is_resumed_after_its_heat_equals_one_that_never_paused(name):
    family, kind, params = RESUMED[name]
    dataset = prepared(kind, n_folds=3, n_rows=150).dataset
    order = order_for(dataset, family, params)
    whole = Trial(order, dataset).carry_out()
    heat = pickle.loads(pickle.dumps(Trial(replace(order, is_heat=True), dataset).carry_out()))
    resumed = Trial(replace(order, earlier=heat), dataset, on_rung=pytest.fail).carry_out()

    assert resumed.members[0].weights == whole.members[0].weights
    np.testing.assert_allclose(resumed.predictions, whole.predictions, atol=1e-4 * whole.predictions.std())
    assert (resumed.curve, resumed.fold_sizes) == (whole.curve, whole.fold_sizes)
    assert resumed.metrics.get(BEST_EPOCHS) == whole.metrics.get(BEST_EPOCHS)
    assert resumed.metrics[FIRST_FOLD_ERROR] == heat.standing.error
    assert resumed.artifacts.keys() == whole.artifacts.keys()
    assert not heat.member.figures, "most heats are eliminated, so they measure nothing"
    assert "importance" in resumed.members[0].figures
    assert resumed.members[0].sample_answers == whole.members[0].sample_answers


def mean_of_training_targets(member, dataset):
    return load_member(member, dataset.problem).scaling.mean.numpy()


def test_without_folds_a_heat_is_a_short_run_and_the_trial_begins_anew():
    dataset = prepared("regression").dataset
    order = order_for(dataset, "treenet", {"width": 8, "epochs": 3})
    n_rows = []

    def count_rows(data, scaling, fold):
        n_rows.append(data.train.n)

    with mock.patch("treetune.workers.folds.trainer.serial_mapper", count_rows):
        heat = Trial(replace(order, is_heat=True), dataset).carry_out()
    assert n_rows == [pytest.approx(SHORT_RUN_SHARE * len(dataset.training_rows(0)), abs=1)]
    assert heat.member is None
    assert len(heat.predictions) == len(dataset.validation_rows(0))
    resumed = Trial(replace(order, earlier=heat), dataset).carry_out()
    assert resumed.members[0].weights == Trial(order, dataset).carry_out().members[0].weights


@pytest.mark.parametrize("name", ["stacked treenet", "ant", "soft forest", "grown forest"])
def test_a_refit_trains_on_all_rows(name):
    family, _, params = RESUMED[name]
    dataset = prepared("regression", n_folds=3, n_rows=150).dataset
    order = order_for(dataset, family, params)
    members = Trial(order, dataset).carry_out().members
    importance = members[0].figures["importance"]
    precedent = Precedent(tuple(member.structure for member in members), epochs=2, importance=importance)
    refit = Trial(replace(order, precedent=precedent), dataset, on_rung=pytest.fail).carry_out()
    mean = dataset.examples.y.mean(0)
    assert mean_of_training_targets(refit.member, dataset) == pytest.approx(mean, rel=1e-9)
    assert mean_of_training_targets(members[0], dataset) != pytest.approx(mean, rel=1e-9)
    assert refit.member.figures["importance"] == importance
