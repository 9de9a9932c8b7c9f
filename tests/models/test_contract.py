"""What every registered family must do."""

import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TARGETS, prepared, run_trial, saved_model, tiny_backbone, with_features

from treetune.inputs.dataset import Examples
from treetune.models.metrics import DEFAULT_METRICS, get_metric
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.search.job.spec import JobSpec
from treetune.search.planning.plan import make_plan
from treetune.search.results.comparing.baselines import fit_baseline

CASES = [
    (name, kind)
    for name, family in FAMILIES.items()
    for kind in [*TARGETS, "images"]
    if family.supports(prepared(kind).dataset.problem)
]
QUICK = {"ant": {"growth_epochs": 3, "max_levels": 2}, "readable": {"rounds": 1, "teacher_rows": 0}}
ONE_EACH = [(name, next(kind for other, kind in CASES if other == name)) for name in FAMILIES]
PINS = {}


@pytest.fixture(autouse=True, scope="module")
def pretrained(tmp_path_factory):
    """The tree of parts needs a backbone, and no test downloads one."""
    pins = tiny_backbone(tmp_path_factory.mktemp("backbone")) | {"backbone_side": 128}
    PINS["parts"] = {f"prototree.{name}": value for name, value in pins.items()}


def prepared_for(family, kind, **options):
    data = prepared(kind, **options)
    return with_features(data, next(iter(plan_for(family, data).backbones()), None))


def plan_for(family, data, **settings):
    pick = FAMILIES[family].pick
    spec = JobSpec(**({pick.name: True} if pick else {"families": [family]}), set=PINS.get(family, {}), **settings)
    [plan] = make_plan(spec, data.dataset.problem).families.values()
    return plan


def starter(family, data, epochs):
    return plan_for(family, data).starters()[0] | {"epochs": epochs, "batch_size": 32} | QUICK.get(family, {})


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_it_learns_and_predicts_the_same_once_saved(family, kind, tmp_path):
    data = prepared_for(family, kind)
    dataset = data.dataset
    metric = get_metric(DEFAULT_METRICS[data.dataset.problem.task])
    result = run_trial(data, family, starter(family, data, epochs=15))
    constant = fit_baseline(dataset, "constant").scores(dataset, None, metric)
    assert result.scores[DEFAULT_METRICS[dataset.problem.task]] < 0.75 * constant.val_error

    saved_model(data, result).write(tmp_path)
    predictor = Predictor.load(tmp_path)
    x = dataset.examples.x[dataset.validation_rows(0)]
    np.testing.assert_allclose(predictor.predict_encoded(x), result.predictions, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(predictor.predict_encoded(x[:1]), result.predictions[:1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_any_config_in_its_space_trains_is_no_smaller_than_promised_and_loads_again(family, kind, tmp_path):
    data = prepared_for(family, kind, n_rows=60)
    plan = plan_for(family, data)
    rng = random.Random(kind)
    for _ in range(4):
        params = plan.any_feasible(rng) | {"epochs": 1} | QUICK.get(family, {})
        result = run_trial(data, family, params)
        assert np.isfinite(result.predictions).all()
        assert plan.family.least_parameters(plan.family.configure(params), plan.problem) <= result.fold_sizes[0][0]
        saved_model(data, result).write(tmp_path)
        loaded = Predictor.load(tmp_path).predict_encoded(data.dataset.examples.x[data.dataset.validation_rows(0)])
        np.testing.assert_allclose(loaded, result.predictions, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("family", "kind"), ONE_EACH)
def test_a_seed_fixes_the_weights(family, kind):
    data = prepared_for(family, kind, n_rows=100)
    first, second = (run_trial(data, family, starter(family, data, epochs=3)) for _ in range(2))
    assert first.members == second.members


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_inputs_are_fitted_on_training_rows_alone(family, kind):
    data = prepared(kind)
    dataset = data.dataset
    config = FAMILIES[family].configure(starter(family, data, epochs=1))
    x = dataset.examples.x.copy()
    y = dataset.examples.y.copy()
    held_out = dataset.validation_rows(0)
    x[held_out] = 1
    y[held_out] = 0
    states = []
    for version in (dataset, replace(dataset, examples=Examples(x, y))):
        scaling = FAMILIES[family].learner(config, dataset.problem).scaling()
        scaling.fit(version, 0)
        states.append(scaling.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(("family", "kind"), [case for case in ONE_EACH if case[1] != "images"])
def test_on_a_table_a_config_that_passes_the_size_check_fits_the_limit(family, kind):
    data = prepared(kind, n_rows=60)
    plan = plan_for(family, data, max_params=1500)
    for seed in range(5):
        params = plan.any_feasible(random.Random(seed)) | {"epochs": 1} | QUICK.get(family, {})
        assert run_trial(data, family, params, max_params=1500).fold_sizes[0][0] <= 1500


def test_search_spaces_are_read_without_torch():
    code = "import sys, treetune.models.registry; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-P", "-c", code], check=False).returncode == 0
