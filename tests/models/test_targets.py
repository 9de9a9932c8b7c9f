"""Whole models on a log or quantile scale, and the floor under a target that is never negative."""

import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import run_trial, saved_model

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.precedent import Precedent
from treetune.models.onnx.export import write_onnx
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.scorecard.exports.workbook import ScorecardWorkbook
from treetune.models.training.targets.way_back import ways_back
from treetune.reports.explanation_text import as_text
from treetune.search.coordination.reading import prepare_data
from treetune.search.job.spec import JobSpec
from treetune.search.planning.plan import make_plan
from treetune.search.shipping.sql_export import model_as_sql
from treetune.workers.messages import TrialOrder
from treetune.workers.trial import Trial

TRAINING = {"epochs": 8, "batch_size": 64, "learning_rate": 0.03}
GROWN = {"mode": "grown", "rounds": 60, "depth": 3, "shrinkage": 0.2}
FORMS = {
    "treenet": ("treenet", TRAINING | {"width": 16, "depth": 2, "heads": 2}),
    "ant": ("ant", TRAINING | {"width": 8, "growth_epochs": 2, "max_levels": 1}),
    "tree": ("dndt", TRAINING | {"mode": "tree", "cuts.size": 4, "cuts.age": 3}),
    "vote": ("dndt", TRAINING | {"mode": "vote", "trees": 3, "forest_cuts": 3}),
    "joint": ("dndt", TRAINING | {"mode": "joint", "trees": 8}),
    "grown": ("dndt", GROWN | {"target_means": "all"}),
}


def houses(n_rows=900, seed=0):
    """`price` is log-normal about the exponential of its inputs, `excess` is mostly 0, and `change` has both signs."""
    rng = np.random.default_rng(seed)
    size, age = rng.uniform(-1, 1, (2, n_rows))
    return pd.DataFrame(
        {
            "size": size,
            "age": age,
            "town": rng.choice(["a", "b", "c"], n_rows),
            "price": np.exp(5 + 1.5 * size - age + rng.normal(0, 0.6, n_rows)),
            "excess": np.maximum(size + age - 0.3, 0),
            "change": size + age,
        }
    )


def prepared(*targets, n_rows=900, **options):
    return prepare_table(houses(n_rows)[["size", "age", "town", *targets]], targets, **{"n_folds": 1} | options)


@pytest.mark.parametrize(("form", "scale"), list(zip(FORMS, ["log", "quantile"] * 3, strict=True)))
def test_each_form_learns_on_a_scale_and_answers_alike_once_it_is_loaded(form, scale, tmp_path):
    data = prepared("price", "change")
    family, params = FORMS[form]
    result = run_trial(data, family, params | {"target_scale": scale})
    saved_model(data, result).write(tmp_path)
    model = Predictor.load(tmp_path)
    x = data.dataset.examples.x[data.dataset.validation_rows(0)]
    assert result.scores["r2"] > 0.5
    assert model.predict_encoded(x) == pytest.approx(result.predictions)
    for inference in model.members[0].tree.inferences():
        assert model.predict_encoded(x, inference).mean(0)[0] == pytest.approx(result.predictions.mean(0)[0], rel=0.3)
    assert model.heads_encoded(x, {}).mean(1)[:, 0] == pytest.approx(result.predictions[:, 0], rel=0.1)
    assert model.explain().figures["target_scale"] == scale


def test_a_forests_leaf_adds_to_the_logarithm():
    data = prepared("price")
    model = Predictor(saved_model(data, run_trial(data, "dndt", FORMS["joint"][1] | {"target_scale": "log"})))
    explanation = model.explain(houses(1))
    assert all("to log(price)" in step.title and abs(step.figures["adds"]["price"]) < 2 for step in explanation.steps)


def test_a_refit_takes_its_way_back_from_the_folds_and_is_unbiased():
    data = prepared("price", n_rows=3000, n_folds=3)
    params = GROWN | {"target_scale": "log"}
    members = run_trial(data, "dndt", params).members
    precedent = Precedent(tuple(member.structure for member in members), 1, ways_back=ways_back(members))
    order = TrialOrder(0, "dndt", FAMILIES["dndt"].configure(params), "rmse", seed=0, precedent=precedent)
    refit = Trial(order, data.dataset).carry_out()
    model = Predictor(replace(saved_model(data, run_trial(data, "dndt", GROWN)), members=(refit.member,)))
    rows = houses(5000, seed=1)
    assert model.predict(rows).mean() == pytest.approx(rows.price.mean(), rel=0.06)  # the median is 16% lower


def test_weights_count_in_the_way_back():
    rows = houses(3000)[["size", "age", "price"]]
    rows["weight"] = np.where(np.log(rows.price) > 5 + 1.5 * rows["size"] - rows.age, 4, 1)
    data = prepare_table(rows, ["price"], roles=Roles(weight="weight"), n_folds=1)
    result = run_trial(data, "dndt", GROWN | {"target_scale": "quantile"})
    assert result.predictions.mean() == pytest.approx(data.dataset.validation_targets().mean(), rel=0.06)


@pytest.mark.parametrize("form", ["treenet", "joint", "grown"])
def test_a_monotone_column_stays_so(form):
    data = prepared("price", monotone={"size": "up"})
    family, params = FORMS[form]
    model = Predictor(saved_model(data, run_trial(data, family, params | {"target_scale": "log"})))
    swept = model.predict(pd.DataFrame({"size": np.linspace(-2, 2, 400), "age": 0.3, "town": "a"}))
    assert np.diff(swept).min() >= -1e-6 * swept.max()
    assert swept[-1] > 5 * swept[0]


def test_onnx_has_the_ways_back_and_the_floor(tmp_path):
    data = prepared("price", "excess")
    family, params = FORMS["treenet"]
    results = [run_trial(data, family, params | {"target_scale": scale}) for scale in ("linear", "log", "quantile")]
    members = tuple(result.members[0] for result in results)
    saved = replace(saved_model(data, results[0]), members=members, shares=(0.8, 0.1, 0.1))
    assert write_onnx(saved, tmp_path) < 1e-3


def test_no_head_is_negative_unless_the_target_was_or_the_model_is_of_an_earlier_release():
    data = prepared("excess", "change")
    result = run_trial(data, *FORMS["treenet"])
    saved = saved_model(data, result)
    x = data.dataset.examples.x
    for answers in (result.predictions, Predictor(saved).heads_encoded(x, {}).reshape(-1, 2)):
        assert answers[:, 0].min() == 0
        assert answers[:, 1].min() < -1
    earlier = replace(saved, problem=replace(saved.problem, target_shapes=()))
    assert Predictor(earlier).predict_encoded(x)[:, 0].min() < 0


def test_a_scorecard_says_and_does_the_floor_in_every_form():
    data = prepared("excess")
    saved = saved_model(data, run_trial(data, "scorecard", {"max_pairs": 0, "teachers": 1}))
    model = Predictor(saved)
    rows = houses(200, seed=1)
    answers = model.predict(rows)
    assert answers.min() == 0
    assert "A result below 0 is answered as 0, since training had no negative values, for: excess." in (
        model.explain().notes
    )
    lowest = model.explain(rows, int(rows.change.argmin()))
    assert lowest.figures["points"]["total"][0] < 0
    assert "so excess is answered as 0" in as_text(lowest)

    sheet = ScorecardWorkbook(model.members[0].tree, saved.schema, saved.problem, None).sheets()[0]
    assert ["A total below 0 is answered as 0, for", "excess"] in sheet.rows
    database = sqlite3.connect(":memory:")
    rows.to_sql("data", database)
    assert pd.read_sql(model_as_sql(model, "sqlite").text, database).prediction.to_numpy() == pytest.approx(answers)
    database.close()


def scales_searched(target, **settings):
    """Return the scales of the spaces, and those of the starters."""
    plans = make_plan(JobSpec(**settings), prepared(target).dataset.problem).families.values()
    searched = {scale for plan in plans if "target_scale" in plan.space for scale in plan.space["target_scale"].options}
    return searched, {plan.config(starter).target_scale for plan in plans for starter in plan.starters()}


def test_the_scales_that_are_searched_follow_the_skew_and_the_metric():
    assert scales_searched("change") == (set(), {"linear"})
    assert scales_searched("price")[0] == {"linear", "log", "quantile"}
    assert scales_searched("price", metric="rmsle") == ({"log"}, {"log"})
    assert "linear" not in scales_searched("price", metric="mape")[1]
    pinned = {"families": ["treenet"], "set": {"treenet.target_scale": "linear"}}
    assert scales_searched("price", metric="rmsle", **pinned) == ({"linear"}, {"linear"})


@pytest.mark.parametrize("metric", ["rmsle", "mape"])
def test_the_log_scale_does_far_better_by_a_relative_metric(metric):
    data = prepared("price")
    linear, log = (run_trial(data, "dndt", GROWN | {"target_scale": s}, metric=metric) for s in ("linear", "log"))
    assert log.scores[metric] < 0.92 * linear.scores[metric]


@pytest.mark.parametrize(
    ("metric", "target", "complaint"),
    [("rmsle", "change", "negative values, and 'change' has some"), ("mape", "excess", "'excess' has zeros")],
)
def test_a_metric_that_the_target_cannot_have_is_refused_before_the_search(metric, target, complaint):
    rows = houses(100)[["size", target]]
    spec = JobSpec(target=[target], metric=metric)
    with pytest.raises(InputError, match=f"{complaint} in the data"):
        make_plan(spec, prepare_data(spec, {"data": rows}).dataset.problem)
    with pytest.raises(InputError, match=f"{complaint} in the test data"):
        prepare_data(spec, {"data": rows + 10, "test": rows})


def test_classes_have_no_scale():
    problem = prepare_table(houses(100), ["town"]).dataset.problem
    with pytest.raises(InputError, match="target_scale is for a regression"):
        make_plan(JobSpec(set={"treenet.target_scale": "log"}), problem)
