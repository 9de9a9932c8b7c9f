import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import DERIVE_ALL, TARGETS, customers, prepared, reviews, run_trial, saved_model

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.predictor import Predictor
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

GROWN = {"mode": "grown", "rounds": 40, "depth": 3, "shrinkage": 0.2}


@cache
def trained(kind):
    data = prepare_table(reviews(kind), TARGETS[kind], n_folds=1)
    return saved_model(data, run_trial(data, "dndt", GROWN | DERIVE_ALL))


def document(explanation):
    return json.loads(json.dumps(as_json(explanation), allow_nan=False))


def test_the_cuts_that_it_leans_on_are_given_in_the_users_units():
    rows = customers()
    stamp = 1_700_000_000 + rows.age
    y = 3.0 * (rows.age > 40) + 2.0 * (rows.plan == "plus") + 2.0 * rows.income.isna()
    data = prepare_table(rows.assign(age=stamp, churn=y), ["churn"], task="regression", n_folds=1)
    whole = Predictor(saved_model(data, run_trial(data, "dndt", GROWN | {"cut_noise": 0.0}))).explain()
    columns = document(whole)["columns"]
    assert [(column["column"], next(iter(column["commonest"]))) for column in columns[:3]] == [
        ("age", "> 1700000040.5"),
        ("plan", "is plus"),
        ("income", "is not missing"),
    ]
    assert sum(column["importance"] for column in columns) == pytest.approx(1, abs=1e-3)
    assert whole.title.startswith("A grown DNDT forest of")


@pytest.mark.parametrize("kind", TARGETS)
def test_the_steps_of_a_row_add_up_to_its_answer(kind):
    model = Predictor(trained(kind))
    rows = reviews(kind, n_rows=4, seed=1)
    rows.loc[0, ["review", "age"]] = None
    rows.loc[1, "title"] = "a new one"
    for row in range(len(rows)):
        explanation = model.explain(rows, row)
        one = document(explanation)
        start, *steps = one["steps"]
        total = start["answer"][one["output"]] + sum(step["effect"] for step in steps)
        assert total == pytest.approx(one["answer"][one["output"]], rel=1e-5, abs=1e-6)
        assert "A typical row" in as_html(explanation)


def test_the_column_that_makes_a_row_unusual_comes_first():
    data = prepared("regression")
    model = Predictor(saved_model(data, run_trial(data, "dndt", GROWN)))
    row = customers("regression", n_rows=1).assign(age=79, plan="basic", income=np.exp(10))
    first = max(document(model.explain(row))["steps"][1:], key=lambda step: step["effect"])
    assert (first["column"], first["value"]) == ("age", "79")
    assert first["effect"] == pytest.approx(300 * (79 - 49) / 18, rel=0.35)


def test_it_is_explained_inside_an_ensemble_and_without_stored_figures():
    saved = trained("binary")
    [member] = saved.members
    ensemble = Predictor(replace(saved, members=(member, replace(member, figures={})), shares=(0.6, 0.4)))
    rows = reviews(n_rows=50, seed=1)
    assert "a grown DNDT forest" in as_text(ensemble.explain())
    assert ensemble.explain(rows).parts[0].steps
    assert "word score" in as_text(ensemble.explain(member=1))
    assert not ensemble.explain(rows, member=1).steps
    assert ensemble.explain(rows, member=1, measure=rows).steps
