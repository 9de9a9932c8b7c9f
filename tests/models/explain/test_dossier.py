"""The evidence on the page of a printed pick: which rows it is of, and that it is right."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from made_up_models import Inventor, as_predictor, loans, with_codes
from support import customers, prepared, run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.held_out import HeldOutRows
from treetune.models.explain.measuring import measure_shipped
from treetune.models.predictor import Predictor
from treetune.models.readable.rules import Condition, LeafRule, Question, Rules, SplitRule
from treetune.models.saved import SavedModel
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

PARAMS = {"scorecard": {}, "readable": {"rounds": 1, "teacher_rows": 0, "max_leaves": 4, "leaves": "constant"}}
LEAF = LeafRule(percents=((0, 60.0), (1, 40.0)))


@cache
def trial(family):
    data = prepared(n_folds=3)
    return data, run_trial(data, family, PARAMS[family])


def predictor(data, member):
    return Predictor(SavedModel(data.schema, data.dataset.problem, (member,), (1.0,)))


def first_partition(explanation):
    """The checks of a tree's leaves, or of the bins of a card's first term."""
    if explanation.sheet:
        return [entry.check for entry in explanation.sheet.terms[0].entries["yes"]]
    return explanation.checks()


def place_of(model, rows, position):
    one = model.explain(rows, position)
    if "points" in one.figures:
        return tuple(one.figures["points"]["terms"][0]["bins"])
    return one.steps[-1].figures["leaf"]


def measured(data, model, folds):
    """Return the explanation of made-up rules or a card, as a trial with these folds' models would ship it."""
    shipped = as_predictor(data, model)
    examples = data.dataset.examples
    rows = HeldOutRows("cross_validation", examples, shipped.predict_encoded(examples.x))
    fold_models = [as_predictor(data, fold).members[0] for fold in folds]
    figures = measure_shipped(shipped.members[0], fold_models, data.dataset.problem, rows, seconds_per_row=1.0)
    return predictor(data, replace(shipped.saved.members[0], figures=figures)).explain()


@pytest.mark.parametrize("family", PARAMS)
def test_a_refitted_model_is_checked_on_out_of_fold_predictions_and_says_so(family):
    data, result = trial(family)
    model = predictor(data, result.refit.member)
    order = np.concatenate([data.dataset.validation_rows(fold) for fold in range(3)])
    rows = customers().iloc[order].assign(predicted=result.predictions[:, 1])
    tree = model.members[0].tree
    reach = tree.leaves_of if family == "scorecard" else tree.leaf_of
    places = reach(torch.tensor(data.dataset.examples.x[order])).reshape(len(rows), -1)[:, 0].numpy()
    explanation = model.explain()
    checks = first_partition(explanation)
    assert sum(check.rows for check in checks) == len(rows)
    for place, own in rows.groupby(places):
        expected = (len(own), (own.churn == "yes").mean(), own.predicted.mean())
        assert (checks[place].rows, checks[place].observed, checks[place].predicted) == pytest.approx(expected)
    assert as_json(explanation)["held_out"]["scores"] == pytest.approx(result.scores)
    text = as_text(explanation)
    assert "cross-validated estimate" in text
    assert "also helped to choose and to fit the model" in text
    assert "of 3" in text


@pytest.mark.parametrize("family", PARAMS)
def test_given_rows_replace_the_stored_checks_and_leave_the_recurrence(family):
    data, result = trial(family)
    model = predictor(data, result.refit.member)
    rows = customers(n_rows=40, seed=1)
    explanation = model.explain(measure=rows)
    places = pd.Series([place_of(model, rows, position) for position in range(len(rows))])
    groups = rows.assign(predicted=model.predict_proba(rows)[:, 1]).groupby(places)
    expected = [(len(own), (own.churn == "yes").mean(), own.predicted.mean()) for _, own in groups]
    found = [(check.rows, check.observed, check.predicted) for check in first_partition(explanation) if check.rows]
    np.testing.assert_allclose(found, expected)
    text = as_text(explanation)
    assert "cross-validated estimate" not in text
    assert "of 3" in text


def test_validation_rows_of_the_users_own_were_not_fitted():
    data = prepared()
    data = replace(data, dataset=replace(data.dataset, validation_is_given=True))
    result = run_trial(data, "scorecard", {})
    explanation = predictor(data, result.members[0]).explain()
    assert result.refit is None
    assert "chosen on them, but not fitted" in explanation.dossier.evidence[0]
    assert "Folds" not in as_text(explanation)


def test_a_model_without_figures_or_provenance_is_still_explained():
    data, result = trial("readable")
    text = as_text(predictor(data, replace(result.refit.member, figures={})).explain())
    assert "Job: Not recorded" in text
    assert "holds no held-out figures" in text


def test_a_split_recurs_where_a_folds_tree_parts_its_rows_alike():
    age = np.arange(400)
    data = prepare_table(
        pd.DataFrame({"age": age // 2 * 2, "twin": -(age // 4 * 4), "odd": age % 7, "y": age % 3 > 0}), ["y"], n_folds=1
    )

    def split(column, cut, yes=LEAF, no=LEAF):
        return SplitRule(Question((Condition(column, "at_most", cut=cut),)), yes, no)

    def tree(root, n_leaves=2):
        return Rules(root, ((0, 0.0), (1, 0.0), (2, 0.0)), (1,) * n_leaves)

    folds = [tree(split(0, 205.0)), tree(split(1, -195.0)), tree(split(0, 20.0)), tree(LEAF, 1)]
    root = as_json(measured(data, tree(split(0, 200.0, no=split(2, 3.0)), 3), folds))["tree"]
    assert root["recurrence"] == {"folds": 4, "alike": 2, "same_columns": 2}
    assert root["edges"][1]["to"]["recurrence"] == {"folds": 4, "alike": 0, "same_columns": 0}


def test_a_term_recurs_where_a_folds_card_has_the_same_columns():
    data = with_codes(loans(), ["bad"])
    inventor = Inventor(data)

    def card(*terms):
        return Scorecard((0.0,), tuple(map(inventor.term, terms)))

    explanation = measured(data, card([0], [0, 1], [3]), [card([0], [1, 0]), card([0], [1]), card([0], [0, 3])])
    assert [term["recurrence"]["same_columns"] for term in explanation.figures["card"]["terms"]] == [3, 1, 0]


def test_importance_lists_every_column_that_is_used_and_no_other_however_short_the_time():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 60))).add_prefix("x")
    data = prepare_table(rows.assign(y=rows.x0 > 0), ["y"], n_folds=1)
    sizes = [3.0, *[0.001] * 39]
    terms = [Term((Axis(at, 0, cuts=(0.0,)),), ((-size,), (size,)), (1, 1)) for at, size in enumerate(sizes)]
    importance = measured(data, Scorecard((0.0,), tuple(terms)), []).tables[-1]
    assert {row[0] for row in importance.rows} == {f"x{number}" for number in range(40)}
    assert importance.rows[0][0] == "x0"
    assert "does not use 20 other columns" in importance.note


def test_a_column_is_shuffled_with_its_codes():
    rows = loans()[["months", "rate"]].assign(bad=lambda frame: frame.months == -999)
    data = with_codes(rows, ["bad"])
    term = Term((Axis(0, missing_bin=0, code_bins=(1, 0)),), ((-3.0,), (3.0,)), (1, 1))
    ((name, _, rise),) = measured(data, Scorecard((0.0,), (term,)), []).tables[-1].rows
    assert name == "months"
    assert rise > 0.2


@pytest.mark.parametrize(
    ("labels", "direction", "positive", "sentence"),
    [
        (("bad", "good"), "up", "good", 'never lowers the probability of "good", nor raises that of "bad".'),
        (
            ("default", "no default"),
            "down",
            "default",
            'never raises the probability of "default", nor lowers that of "no default".',
        ),
    ],
)
def test_the_page_words_the_guarantee_as_the_search_does_and_the_card_bears_it_out(
    labels, direction, positive, sentence
):
    rng = np.random.default_rng(0)
    has_job = rng.random(400) < 0.5
    is_sound = rng.random(400) < np.where(has_job, 0.9, 0.4)
    rows = pd.DataFrame({"has job": np.where(has_job, "yes", "no"), "status": np.take(labels, is_sound.astype(int))})
    data = prepare_table(rows.assign(age=rng.random(400)), ["status"], monotone={"has job": direction}, n_folds=1)
    model = predictor(data, run_trial(data, "scorecard", {"teachers": 1}).refit.member)
    explanation = model.explain()
    assert explanation.dossier.remarks[1:] == (f"A yes in place of a no in `has job` {sentence}",)
    assert "A yes or true counts as 1, and a no or false as 0, in: `has job`." in explanation.notes

    figures = as_json(explanation)
    assert figures["monotone"] == {"columns": {"has job": direction}, "positive": positive}
    assert figures["card"]["outputs"] == [labels[1]]
    without, with_job = figures["card"]["terms"][0]["cells"]
    assert without["points"] < with_job["points"]
    sound = model.predict_frame(pd.DataFrame({"has job": ["no", "yes"], "age": 0.5}))[f"proba_{labels[1]}"]
    assert sound[1] - sound[0] > 0.3


def test_a_lone_leaf_is_not_drawn_beside_its_outline():
    data = with_codes(loans(), ["bad"])
    page = as_html(as_predictor(data, Rules(LEAF, (), (1,))).explain())
    assert '<table class="outline' in page
    assert '<svg class="tree"' not in page


def test_a_trees_reader_is_told_that_a_code_is_no_number():
    data = with_codes(loans(), ["bad"], missing=["-999", "-1"])
    model = as_predictor(data, Rules(LEAF, (), (1,)))
    for explanation in (model.explain(), model.explain(loans(), 0)):
        assert 'In NAME itself, these are missing: "-999", "-1".' in as_text(explanation)
