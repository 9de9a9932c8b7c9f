import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from card_reader import PrintedCard
from made_up_models import TARGETS, Inventor, as_predictor, loans, with_codes
from support import customers, prepared, run_trial

from treetune.inputs.errors import InputError
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

AWKWARD_NAMES = {"rate": "by", "months": "a `b`,\nterm 9: c", "home": 'missing or "x"', "amount": "base\x1b[2J"}
AWKWARD_VALUES = {"Own": '", "rent', "rent": "up to 3,\nx", "With parents": "any other value", "Zürich": "a\\ or `b`"}


def table(kind, **options):
    """Loans without their dates and truth values, which the reader does not parse, and with 150 branches."""
    rows = loans(kind, **options).drop(columns=["opened", "insured"])
    branches = [f"branch, no. {number % 150}" for number in range(len(rows))]
    return rows.assign(branch=branches, home=rows.home.replace(AWKWARD_VALUES)).rename(columns=AWKWARD_NAMES)


def invented(kind):
    data = with_codes(table(kind, n_rows=900), TARGETS[kind], kinds={"branch": "category"})
    return as_predictor(data, Inventor(data).card(n_pairs=6))


def new_rows(kind):
    rows = table(kind, seed=1)
    rows.loc[:9, ["branch", "phone", AWKWARD_NAMES["home"]]] = "never seen"
    rows.loc[10:19, ["branch", "stamp", AWKWARD_NAMES["months"]]] = np.nan
    rows.loc[20:29, "by"] = -999  # a declared gap that training did not see in this column
    return rows


def answers(model, rows):
    return model.predict_proba(rows) if len(model.classes) else model.predict(rows).reshape(len(rows), -1)


def document(explanation):
    return json.loads(json.dumps(as_json(explanation), allow_nan=False))


@pytest.mark.parametrize("kind", TARGETS)
def test_a_reader_of_the_printed_card_gets_the_models_answers(kind):
    model = invented(kind)
    rows = new_rows(kind)
    rows[AWKWARD_NAMES["amount"]] %= 2**24  # float32 cannot tell larger ones from their neighbours
    text = as_text(model.explain())
    printed = PrintedCard(text).predict(rows, model.schema.target.output_names)
    np.testing.assert_allclose(printed, answers(model, rows), atol=1e-12)
    assert all(words in text for words in ('code "-999"', "over 17000000", "any other value", " by "))
    assert all(line.isprintable() and len(line) < 200 for line in model.explain().rules)


@pytest.mark.parametrize("kind", ["binary", "several"])
def test_the_card_that_a_trial_ships_is_printed_exactly(kind):
    data = prepared(kind, n_folds=2)
    member = run_trial(data, "scorecard", {}).refit.member
    model = Predictor(SavedModel(data.schema, data.dataset.problem, (member,), (1.0,)))
    rows = customers(kind, seed=1)
    printed = PrintedCard(as_text(model.explain())).predict(rows, model.schema.target.output_names)
    np.testing.assert_allclose(printed, answers(model, rows), atol=1e-9)


def test_gaps_and_codes_without_a_bin_of_their_own_are_named_in_the_bin_that_takes_them():
    data = with_codes(loans()[["months", "bad"]], ["bad"])
    term = Term((Axis(0, missing_bin=1, cuts=(float(np.float32(2.1)),)),), ((-0.5,), (0.25,)), (100, 200))
    model = as_predictor(data, Scorecard((1.0,), (term,)))
    assert model.explain().rules == (
        'base log-odds of "yes" = +1.00',
        "term 1: months",
        "  points  rows  months",
        "   -0.50   100  up to 2.1",
        '   +0.25   200  over 2.1 or missing or code "-999" or code "-1"',
    )
    rows = loans(seed=1)
    printed = PrintedCard(as_text(model.explain())).predict(rows, ["no", "yes"])
    np.testing.assert_allclose(printed, model.predict_proba(rows))


def test_only_a_card_with_dates_says_how_their_parts_are_read():
    data = with_codes(loans(), ["bad"])
    card = Inventor(data).card(n_pairs=0)
    assert "mid-2020" in as_text(as_predictor(data, card).explain())
    assert "mid-2020" not in as_text(as_predictor(data, replace(card, terms=card.terms[:3])).explain())


def test_a_card_without_terms_is_its_base():
    rows = loans()
    model = as_predictor(with_codes(rows, ["bad"]), Scorecard((0.5,), ()))
    for explanation in (model.explain(measure=rows), model.explain(rows)):
        assert "+0.5" in as_html(explanation)
    assert PrintedCard(as_text(model.explain(base_score=600))).base == {"yes": 502}


@pytest.mark.parametrize("kind", TARGETS)
def test_a_rows_points_add_up_to_its_answer(kind):
    model = invented(kind)
    rows = new_rows(kind)
    card = document(model.explain())["card"]
    position = int(np.flatnonzero(rows[AWKWARD_NAMES["months"]] == -999)[0])
    explanation = model.explain(rows, position)
    points = document(explanation)["points"]
    total = np.sum([points["base"], *(term["points"] for term in points["terms"])], axis=0)
    np.testing.assert_allclose(total, points["total"], atol=1e-12)
    if kind == "binary":
        total = np.array([0, *total])
    if len(model.classes):
        total = np.exp(total) / np.exp(total).sum()
    np.testing.assert_allclose(total, answers(model, rows)[position], atol=1e-12)
    for reached, term in zip(points["terms"], card["terms"], strict=True):
        (cell,) = [cell for cell in term["cells"] if cell["bins"] == reached["bins"]]
        assert cell["points"] == reached["points"]
    assert (points["terms"][1]["values"], points["terms"][1]["labels"]) == (["the code -999"], ['code "-999"'])
    summed = next(table for table in explanation.tables if not table.title.startswith("Reasons"))
    assert summed.rows[-1][1] == "Total"


@pytest.mark.parametrize("favour", ["no", "yes"])
def test_whole_points_stay_as_near_to_the_model_as_the_page_says(favour):
    model = invented("binary")
    rows = new_rows("binary")
    rows[AWKWARD_NAMES["amount"]] %= 2**24
    scale = {"base_score": 500, "points_to_double": 15, "base_odds": 4, "favour": favour}
    explanation = model.explain(**scale)
    text = as_text(explanation)
    printed = PrintedCard(text)
    scores = printed.totals(rows)[:, 0]
    probability = model.predict_proba(rows)[:, list(model.classes).index(favour)]
    exact = 500 + 15 * np.log2(probability / (1 - probability) / 4)
    points, percent = map(float, re.search(r"at most ([\d.]+) points .* at most ([\d.]+) percentage", text).groups())
    assert (scores == scores.round()).all()
    assert points / 4 < np.abs(scores - exact).max() <= points
    assert np.abs(1 / (1 + 2 ** ((500 - scores) / 15) / 4) - probability).max() <= percent / 100
    assert f'A higher score favours "{favour}"' in text
    assert {("500", "80.00%", "20.00%"), ("515", "88.89%", "11.11%")} <= set(explanation.tables[0].rows)
    assert model.explain(rows, 3, **scale).figures["points"]["total"] == [scores[3]]


@pytest.mark.parametrize(("base", "favoured", "checked"), [(-9.0, "no", "yes"), (9.0, "yes", "no")])
def test_by_default_a_higher_score_favours_the_likelier_class_and_bins_show_the_other(base, favoured, checked):
    rows = loans()
    data = with_codes(rows, ["bad"])
    model = as_predictor(data, replace(Inventor(data).card(), base=(base,)))
    explanation = model.explain(points_to_double=20, measure=rows)
    assert explanation.figures["card"]["scale"]["favours"] == favoured
    assert {check.output for check in explanation.checks()} == {checked}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("multiclass", {"base_score": 600}, "two classes, and this card has 4 classes"),
        ("regression", {"base_odds": 3}, "this card predicts numbers"),
        ("binary", {"points_to_double": -20}, "name the other class with --favour"),
        ("binary", {"base_odds": 0}, "--base-odds must be a positive number"),
        ("binary", {"base_score": math.nan}, "--base-score must be a number"),
        ("binary", {"favour": "yess"}, "Did you mean 'yes'"),
    ],
)
def test_a_scale_that_makes_no_sense_is_refused(kind, options, message):
    data = with_codes(loans(kind), TARGETS[kind])
    with pytest.raises(InputError, match=message):
        as_predictor(data, Inventor(data).card()).explain(**options)


def test_only_a_card_has_whole_points():
    data = with_codes(loans(), ["bad"])
    card = as_predictor(data, Inventor(data).card()).saved
    ensemble = Predictor(replace(card, members=card.members * 2, shares=(0.5, 0.5)))
    for model in (ensemble, as_predictor(data, Inventor(data).rules(depth=0))):
        with pytest.raises(InputError, match="Only a scorecard"):
            model.explain(base_score=600)
    assert "favours" in as_text(ensemble.explain(member=1, base_score=600))
