import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import DERIVE_ALL, TARGETS, reviews, run_trial, saved_model

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.predictor import Predictor
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

GROWN = {"mode": "grown", "rounds": 60, "depth": 3, "shrinkage": 0.2}
MODELS = {
    "score": ("dndt", GROWN | {"word_score": True}),
    "flags": ("dndt", GROWN | {"word_flags": 30}),
    "dense": ("treenet", {"width": 16, "epochs": 10, "batch_size": 32, "learning_rate": 0.02, **DERIVE_ALL}),
    "wordless": ("dndt", GROWN),
}


@cache
def trained(name, kind="binary"):
    data = prepare_table(reviews(kind), TARGETS[kind], n_folds=2)
    return saved_model(data, run_trial(data, *MODELS[name]))


def ensemble(*names):
    members = tuple(trained(name).members[0] for name in names)
    return Predictor(replace(trained(names[0]), members=members, shares=(1 / len(names),) * len(names)))


def words(explanation):
    return json.loads(json.dumps(as_json(explanation), allow_nan=False))["words"]


@pytest.mark.parametrize("names", [["score"], ["flags"], ["dense"], ["wordless", "score", "dense"]])
def test_the_words_that_raise_and_lower_the_answer_most_are_named(names):
    whole = ensemble(*names).explain()
    listed = sorted(words(whole), key=lambda word: -word["effect"] * word["share_of_rows"])
    assert (listed[0]["word"].split()[-1], listed[0]["output"]) == ("superb", "yes")
    assert listed[-1]["word"].split()[-1] == "awful"
    assert listed[-1]["effect"] < 0 < listed[0]["effect"]
    assert listed[0]["share_of_rows"] == pytest.approx(1 / 3, abs=0.08)
    assert 'raise and lower the probability of "yes"' in as_text(whole)
    assert next(iter(whole.figures["importance"]["rises"])) == "review"


@pytest.mark.parametrize(("kind", "raised", "lowered"), [("multiclass", "B", "007"), ("several", "spend", "visits")])
def test_with_several_outputs_a_word_is_listed_under_those_that_it_moves(kind, raised, lowered):
    listed = words(Predictor(trained("flags", kind)).explain())
    effects = {word["output"]: word["effect"] for word in listed if word["word"].endswith("superb")}
    assert effects[raised] > 0 > effects.get(lowered, effects.get("12"))


def test_a_words_effect_in_a_row_is_what_an_ensemble_answers_with_and_without_it():
    model = ensemble("score", "flags", "wordless")
    row = reviews(n_rows=1).assign(review="was awful", title="nobody")
    effects = {word["word"]: word["effect"] for word in words(model.explain(row))}
    without = model.predict_proba(row.assign(review="was zebra"))
    assert effects["awful"] < effects["was awful"] < 0
    assert effects["awful"] == pytest.approx(model.predict_proba(row)[0, 1] - without[0, 1], abs=1e-6)
    assert "no word that the model knows" in as_text(model.explain(row.assign(review=None)))


def test_measuring_anew_finds_the_words_of_the_given_rows():
    rows = reviews(seed=1)
    listed = words(ensemble("score").explain(measure=rows[~rows.review.str.contains("superb", na=False)]))
    assert {word["word"] for word in listed} & {"superb", "awful"} == {"awful"}


def test_a_model_that_reads_no_words_names_none():
    assert "words" not in ensemble("wordless").explain().figures


def test_a_mean_is_named_on_the_scale_that_it_was_taken_on():
    data = prepare_table(reviews("regression"), ["spend"], n_folds=1)
    model = Predictor(saved_model(data, run_trial(data, "dndt", GROWN | DERIVE_ALL | {"target_scale": "log"})))
    assert "mean log(spend) by title" in as_text(model.explain())
    assert words(model.explain())[0]["effect"] == pytest.approx(300, rel=0.4)


def test_derived_columns_are_named_in_the_users_terms_and_escaped_on_a_page():
    rows = reviews().rename(columns={"review": "<b>review", "title": "<i>title"})
    data = prepare_table(rows, ["churn"], n_folds=1)
    model = Predictor(saved_model(data, run_trial(data, "dndt", GROWN | DERIVE_ALL)))
    text = as_text(model.explain())
    for name in ('word score for "yes"', 'rate of "yes" by <i>title', "its mean by <i>title", '<b>review has "the"'):
        assert name in text
    for page in map(as_html, (model.explain(), model.explain(rows))):
        assert "&lt;b&gt;review" in page
        assert "<b>review" not in page
        assert "<i>title" not in page
    assert np.isfinite([word["effect"] for word in words(model.explain(rows))]).all()
