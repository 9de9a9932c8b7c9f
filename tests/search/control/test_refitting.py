"""A model's architecture trained on new rows, in this process."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import TARGETS, customers, prepared, run_trial, saved_model

from treetune.inputs.errors import InputError
from treetune.models.metrics import DEFAULT_METRICS, get_metric
from treetune.models.predictor import Predictor
from treetune.models.readable.rules import SplitRule, walk
from treetune.models.saved import SavedModel
from treetune.search.control.refitting import refit_spec
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.job.spec import make_spec
from treetune.search.local.in_process import search_in_process

QUICK = {
    "readable": {"ant.rounds": 1, "ant.teacher_rows": 0, "ant.max_leaves": 6},
    "scorecard": {"dndt.teachers": 1},
}
FORMS = [("scorecard", {}), ("readable", {"ant.leaves": "constant"}), ("readable", {"ant.leaves": "linear"})]


def searched(pick, kind, pins=(), **settings):
    given = {"target": TARGETS[kind], pick: True, "trials": 1, "folds": 2, "set": QUICK[pick] | dict(pins), **settings}
    return search_in_process(make_spec(given), customers(kind), pick).model


def refitted(saved, rows, keep_structure=False, **settings):
    return search_in_process(
        refit_spec(NamedModel("old", saved), {"folds": 2, **settings}, keep_structure), rows, "best"
    )


def error_on(saved, rows):
    y, _ = saved.schema.encode_targets(saved.schema.read(rows))
    return get_metric(DEFAULT_METRICS[saved.problem.task]).error(
        y, Predictor(saved).predict_encoded(saved.schema.encode(rows))
    )


def next_month(kind, seed):
    """Customers of whom the plan "plus" now says the opposite."""
    rows = customers(kind, n_rows=1500, seed=seed)
    return rows.assign(plan=rows.plan.replace({"plus": "basic", "basic": "plus"}))


def skeleton(saved):
    tree = Predictor(saved).members[0].tree
    if hasattr(tree, "card"):
        return [term.axes for term in tree.card.terms]
    return [
        rule.question if isinstance(rule, SplitRule) else [each.of for each in rule.summands]
        for rule in walk(tree.rules.root)
    ]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "several"])
@pytest.mark.parametrize(("pick", "pins"), FORMS)
def test_a_kept_structure_gets_values_that_follow_the_new_rows(pick, pins, kind):
    old = searched(pick, kind, pins)
    new = refitted(old, next_month(kind, seed=1), keep_structure=True).model
    assert skeleton(new) == skeleton(old)
    assert error_on(new, next_month(kind, seed=2)) < 0.9 * error_on(old, next_month(kind, seed=2))


@pytest.mark.parametrize(("pick", "pins"), FORMS)
def test_a_kept_structure_stays_monotone_against_the_new_rows_and_keeps_its_costs(pick, pins):
    old = searched(pick, "binary", pins, monotone={"age": "up"}, cost_ratio=4, positive="yes")
    rows = customers(seed=1)
    new = refitted(old, rows.assign(age=97 - rows.age), keep_structure=True).model
    assert (skeleton(new), new.decision.cost_ratio, new.provenance["metric"]) == (skeleton(old), 4, "cost")
    risks = [Predictor(new).predict_proba(rows.assign(age=age))[:, 1] for age in range(15, 85, 3)]
    assert (np.diff(risks, axis=0) >= -1e-12).all()


@pytest.fixture(scope="module")
def ensemble():
    data = prepared(n_folds=2)
    configs = {
        "treenet": {"epochs": 10, "width": 8},
        "ant": {"epochs": 5, "width": 8, "growth_epochs": 2, "max_levels": 1, "min_gain": -1.0},
    }
    members = tuple(member for family, params in configs.items() for member in run_trial(data, family, params).members)
    return SavedModel(data.schema, data.dataset.problem, members, (0.35, 0.35, 0.15, 0.15))


def test_an_ensemble_keeps_its_configs_shapes_shares_and_columns_and_learns_new_categories(ensemble):
    rows = customers(seed=1)
    rows = rows.assign(plan=rows.plan.replace("None", "gold"), secret=rows.churn).rename(columns={"age": "AGE"})
    found = refitted(ensemble, rows.iloc[:, ::-1])
    new = found.model
    shares = pd.Series(new.shares).groupby([member.family for member in new.members]).sum()
    assert shares.to_dict() == pytest.approx({"treenet": 0.7, "ant": 0.3})
    assert {str(member.config) for member in new.members} == {str(member.config) for member in ensemble.members}
    assert all(member.structure == ensemble.members[2].structure for member in new.members if member.family == "ant")
    assert [column.name for column in new.schema.inputs] == ["age", "income", "plan", "city"]
    assert any("'secret'" in warning for warning in found.warnings)
    with warnings.catch_warnings(action="error"):
        Predictor(new).predict(rows)


def test_one_model_is_refitted_as_one_model_of_all_rows():
    data = prepared("regression")
    found = refitted(
        saved_model(data, run_trial(data, "treenet", {"epochs": 5, "width": 8})), customers("regression", seed=1)
    )
    assert (len(found.model.members), found.pick.refitted, len(found.model.intervals)) == (1, True, 1)


def test_what_a_refit_cannot_do_is_refused(ensemble):
    with pytest.raises(InputError, match="--keep-structure is for JOB:readable, JOB:scorecard"):
        refitted(ensemble, customers(), keep_structure=True)
    with pytest.raises(InputError, match="families is a setting of a search"):
        refitted(ensemble, customers(), families="ant")
    with pytest.raises(InputError, match="lacks columns that the model needs: 'plan'"):
        refitted(ensemble, customers().drop(columns="plan"))
    card = replace(searched("scorecard", "binary"), provenance=None)
    with pytest.raises(InputError, match=r"has the classes.*Drop --keep-structure"):
        refitted(card, customers().replace({"churn": {"yes": "left"}}), keep_structure=True)
