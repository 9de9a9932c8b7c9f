"""Each column's effect on an answer: Shapley values, a card's points and a tree's path."""

import math
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from made_up_models import TARGETS, Inventor, as_predictor, loans, with_codes
from scipy.special import logit
from support import reviews, run_trial, saved_model

from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.profiles.profile import profile_of
from treetune.models.answers.shapley import shapley_effects
from treetune.models.predictor import Predictor
from treetune.models.readable.printed.following import with_training_rows
from treetune.models.readable.rules import Condition, Formula, LeafRule, Question, Rules, SplitRule, Summand
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.reports.explanation_text import as_json, as_text


def exact_shapley(predict, row, references):
    def worth(columns):
        return predict(np.where(np.isin(np.arange(len(row)), columns), row, references)).mean()

    n = len(row)
    return [
        sum(
            (worth([*others, column]) - worth(list(others))) / (n * math.comb(n - 1, size))
            for size in range(n)
            for others in combinations([other for other in range(n) if other != column], size)
        )
        for column in range(n)
    ]


@pytest.mark.parametrize(("triple", "tolerance"), [(0, 1e-9), (1, 0.15)])
def test_the_walks_are_exact_for_pairs_and_near_for_more(triple, tolerance):
    def predict(x):
        return (x[:, 0] * x[:, 1] + np.sin(x[:, 2]) + triple * x[:, :3].prod(axis=1) / 2)[:, None]

    x, references = np.split(np.random.default_rng(0).normal(size=(19, 4)), [3])
    effects = shapley_effects(predict, x, np.zeros((3, 1), dtype=int), references, np.arange(4))
    np.testing.assert_allclose(
        effects.by_column[:, 0], [exact_shapley(predict, row, references) for row in x], atol=tolerance
    )
    np.testing.assert_allclose(effects.base + effects.by_column.sum(axis=2), predict(x))
    assert not effects.by_column[..., 3].any()


def totals(answers, suffix=""):
    effects = answers.filter(regex=rf"^reason_\d+_effect{suffix}$")
    return (answers[f"base{suffix}"] + effects.sum(axis="columns") + answers[f"other_effects{suffix}"]).to_numpy()


@pytest.fixture(scope="module")
def network():
    data = prepare_table(reviews(), ["churn"], n_folds=1)
    saved = saved_model(data, run_trial(data, "treenet", {"epochs": 30, "width": 16, "depth": 1, "word_score": True}))
    profile = profile_of(saved.problem, data.dataset.examples.x)
    return Predictor(replace(saved, members=saved.members * 2, shares=(0.5, 0.5), profile=profile))


def test_an_ensembles_reasons_name_the_users_columns_and_add_up_whatever_the_other_rows(network):
    rows = reviews(n_rows=230, seed=1)
    answers = network.predict_frame(rows, reasons=2)
    np.testing.assert_allclose(totals(answers), answers.proba_yes, atol=1e-6)
    assert answers.reason_1.mode()[0] == "review"
    assert {*answers.reason_1, *answers.reason_2} <= {"review", "age", "title", "plan"}
    assert (answers.reason_1_effect.abs() >= answers.reason_2_effect.abs()).all()
    pd.testing.assert_frame_equal(network.predict_frame(rows[215:217], reasons=2), answers[215:217], atol=1e-5)

    explanation = network.explain(rows, 7)
    [reasons] = as_json(explanation)["reasons"]
    assert reasons["columns"][0]["column"] == answers.reason_1[7]
    assert reasons["columns"][0]["effect"] == pytest.approx(answers.reason_1_effect[7], abs=1e-5)
    assert explanation.tables[0].title.startswith("Reasons")
    assert "Each member's answer" not in as_text(explanation)


def test_a_model_without_a_profile_is_compared_with_a_row_of_gaps(network):
    earlier = Predictor(replace(network.saved, profile=()))
    answers = earlier.predict_frame(reviews(n_rows=5), reasons=1)
    np.testing.assert_allclose(totals(answers), answers.proba_yes, atol=1e-6)
    assert "every cell is missing" in as_text(earlier.explain(reviews(n_rows=5)))


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("form", ["card", "rules"])
def test_a_printed_model_answers_as_its_module_and_its_reasons_add_up(kind, form):
    data = with_codes(loans(kind), TARGETS[kind])
    made_up = getattr(Inventor(data), form)()
    model = as_predictor(data, with_training_rows(made_up, data.dataset.examples.x) if form == "rules" else made_up)
    rows = loans(kind, seed=1).assign(home=lambda frame: frame.home.replace("Own", "a boat"))
    x = model.schema.encode(rows)
    outputs = model.predict_encoded(x)
    np.testing.assert_allclose(outputs, model.members[0].predict(x), rtol=1e-9, atol=1e-9)

    answers = model.predict_frame(rows, reasons=3)
    if kind == "several":
        np.testing.assert_allclose(totals(answers, "_days"), answers.prediction_days, atol=1e-5)
    elif form == "card" and kind == "binary":
        np.testing.assert_allclose(totals(answers), logit(answers.proba_yes), atol=1e-9)
    elif form == "rules" or kind == "regression":
        np.testing.assert_allclose(
            totals(answers), outputs.max(axis=1) if kind == "multiclass" else outputs[:, -1], atol=1e-5
        )
    if form == "rules":
        assert model.explain(rows, 4).steps[-1].title.startswith(f"Leaf {answers.leaf[4]},")


@pytest.fixture(scope="module")
def plain():
    table = pd.DataFrame({"a": [0.5, 1.5] * 10, "b": [0.5, 0.5, 2.5, 2.5] * 5, "c": np.arange(20) % 3 + 0.5})
    return prepare_table(table.assign(y=np.arange(20) - 9.5), ["y"], n_folds=1), table


def test_a_cards_reasons_are_its_printed_points(plain):
    data, table = plain
    a, b = Axis(0, 0, cuts=(1.0,)), Axis(1, 0, cuts=(1.0,))
    terms = (Term((a,), ((-3.0,), (3.0,)), (10, 10)), Term((a, b), ((-1.0,), (1.0,), (-1.0,), (1.0,)), (5,) * 4))
    answers = as_predictor(data, Scorecard((10.0,), terms)).predict_frame(table[2:3], reasons=3)
    assert answers.iloc[0].tolist() == [8.0, "a", -3.0, "b", 1.0, "", 0.0, 0.0, 10.0]


def test_a_trees_reasons_are_the_turns_of_its_path_and_the_terms_of_its_leaf(plain):
    data, table = plain
    linear = LeafRule((Formula(0, 17.0, (Summand(2.0, 1),)),))
    root = SplitRule(Question((Condition(0, "at_most", cut=1.0),)), LeafRule((Formula(0, 0.0),)), linear)
    model = as_predictor(data, with_training_rows(Rules(root, ()), data.dataset.examples.x))
    answers = model.predict_frame(table[2:4], reasons=2)
    assert answers.to_numpy().tolist() == [
        [0.0, "a", -10.0, "", 0.0, 0.0, 10.0, 1],
        [22.0, "a", 10.0, "b", 2.0, 0.0, 10.0, 2],
    ]


@pytest.mark.parametrize("form", ["card", "rules"])
def test_the_command_answers_from_a_printed_model_without_torch_or_mlflow(form, tmp_path):
    data = with_codes(loans(), ["bad"])
    as_predictor(data, getattr(Inventor(data), form)()).save(tmp_path / "model")
    loans(n_rows=3).to_csv(tmp_path / "rows.csv", index=False)
    code = (
        "import atexit, sys; from treetune.cli import main\n"
        "atexit.register(lambda: print(sorted({'torch', 'mlflow', 'ray', 'scipy', 'sklearn'} & sys.modules.keys())))\n"
        "main()"
    )
    command = [sys.executable, "-P", "-c", code, "predict", "./model", "rows.csv", "--reasons=2"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert (len(lines), lines[-1]) == (5, "[]")
