import functools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from rule_reader import PrintedRules
from support import TARGETS, customers, prepared, run_trial, saved_model

from treetune.display import printable
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.predictor import Predictor
from treetune.models.readable.rules import Formula, LeafRule, Question, Rules, SplitRule, Summand
from treetune.models.readable.tree import ReadableTree
from treetune.reports.explanation_text import as_json, as_text

QUICK = {"readable": True, "rounds": 2, "epochs": 5, "teacher_rows": 0, "max_leaves": 10}
CASES = [(kind, leaves) for kind in TARGETS for leaves in ("constant", "linear")]


def trained(frame, targets, max_params=None, task=None, **params):
    """Return a predictor and its trial's result."""
    data = prepare_table(frame, targets, n_folds=1, task=task)
    result = run_trial(data, "ant", QUICK | params, max_params=max_params)
    return Predictor(saved_model(data, result)), result


def awkward(kind, n_rows, seed):
    """Return customers whose target also hangs on gaps, on a crowded column, and on oddly named columns and values."""
    frame = customers("several", n_rows, seed)
    rng = np.random.default_rng(seed + 100)
    frame["year"] = rng.integers(2015, 2025, n_rows)
    frame["in"] = rng.integers(0, 30, n_rows) / 10
    frame["plan"] = frame["plan"].map({"basic": 'a "b", {c}', "plus": "missing", "None": "x\x1b[2J\ny"})
    frame["plan"] = frame["plan"].mask(rng.random(n_rows) < 0.15)
    signal = (frame["spend"] - 5000) / 300 + 0.3 * (frame["year"] - 2020) + frame["in"] - 1.5
    signal += 2 * frame["plan"].isna() - 4 * frame["income"].isna()
    targets = {
        "churn": np.where(signal > 0, "yes", "no"),
        "tier": np.array(["007", "12", "B", 'c"', "d"])[np.digitize(signal, [-2, -0.6, 0.6, 2])],
        "spend": 5e9 + 300 * signal,
        "visits": -signal / 1e4,
    }
    inputs = frame.drop(columns=TARGETS["several"]).rename(columns={"age": 'the `age` \\ "é"'})
    return inputs.assign(**{name: targets[name] for name in TARGETS[kind]})


@functools.cache
def awkward_model(kind, leaves):
    """Train on awkward customers, once for all tests."""
    frame = awkward(kind, 1200, seed=0)
    return trained(frame, TARGETS[kind], splits="oblique", leaves=leaves, penalty=1.0, max_leaves=12)


def outputs(predictor, frame):
    """Return the probabilities or the targets, as [rows, outputs]."""
    if len(predictor.classes):
        return predictor.predict_proba(frame)
    return predictor.predict(frame).reshape(len(frame), -1)


def questions(node):
    """List the questions of a rule in JSON, from the top down."""
    return [] if "leaf" in node else [node["if"], *questions(node["then"]), *questions(node["else"])]


def leaves_of(node):
    """List the leaves of a rule in JSON."""
    return [node] if "leaf" in node else [*leaves_of(node["then"]), *leaves_of(node["else"])]


def rules_of(predictor):
    """Return the rules as a program reads them from `explain --json`."""
    return json.loads(json.dumps(as_json(predictor.explain()), allow_nan=False))["rules"]


@pytest.mark.parametrize(("kind", "leaves"), CASES)
def test_the_printed_rules_give_the_models_answers(kind, leaves):
    predictor, _ = awkward_model(kind, leaves)
    rows = awkward(kind, 500, seed=1)
    rng = np.random.default_rng(2)
    rows.loc[::7, ["plan", "city"]] = "never seen"
    rows.loc[::11, "income"] *= 100
    rows = rows.mask(rng.random(rows.shape) < 0.1)  # also in columns that had no gaps
    printed = PrintedRules(printable(as_text(predictor.explain())))
    expected = printed.predict(rows, predictor.schema.target.output_names)
    spread = expected.std(axis=0)
    assert (spread > 0).all()
    assert np.abs((outputs(predictor, rows) - expected) / spread).max() < 1e-4


def test_those_rules_use_every_kind_of_test():
    text = "\n".join("\n".join(awkward_model(*case)[0].explain().rules) for case in CASES)
    for kind in (" and ", "income is", "missing}", '"missing"', "not in {", "(year - 2015)", "* [", "`in`", "share"):
        assert kind in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("kind", "leaves"), CASES)
def test_it_learns_within_its_limits_and_with_short_numbers(kind, leaves):
    predictor, result = awkward_model(kind, leaves)
    assert result.scores.get("r2", 1) > 0.7
    assert result.scores.get("accuracy", 1) > 0.5  # of five classes
    root = rules_of(predictor)["root"]
    assert len(leaves_of(root)) == result.fold_sizes[0][1] <= 12
    assert all(len(question.get("all") or question["sum"]) <= 3 for question in questions(root))
    weights = [term["weight"] for question in questions(root) for term in question.get("sum", [])]
    assert all(float(f"{weight:.3g}") == weight for weight in weights)
    if leaves == "constant":
        assert not any(target["terms"] for leaf in leaves_of(root) for target in leaf.get("targets", []))


def test_support_counts_the_real_training_rows_that_the_rules_send_to_each_leaf():
    frame = customers("binary", 300)
    predictor, result = trained(frame, ["churn"], teacher_rows=3000, rounds=1)
    assert "teacher_val_loss" in result.metrics
    training = frame.iloc[prepare_table(frame, ["churn"], n_folds=1).dataset.training_rows(0)]
    printed = PrintedRules(as_text(predictor.explain()))
    reached = pd.Series([printed.leaf(row)[0] for row in training.to_dict("records")]).value_counts()
    assert len(reached) == result.fold_sizes[0][1]
    assert all(f"({count} row" in heading for heading, count in reached.items())


def test_one_rows_steps_end_at_the_leaf_that_the_rules_give():
    predictor, _ = awkward_model("binary", "constant")
    rows = awkward("binary", 10, seed=3)
    printed = PrintedRules(as_text(predictor.explain()))
    for index, row in enumerate(rows.to_dict("records")):
        explanation = predictor.explain(rows, index)
        assert f"leaf {explanation.steps[-1].figures['leaf']} " in printed.leaf(row)[0]
        assert sum(vertex.on_path for vertex in explanation.root.walk()) == len(explanation.steps)


def test_a_slanted_boundary_takes_one_split_in_the_users_units():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rent": rng.normal(900, 200, 2000), "hours": rng.normal(30, 8, 2000), "z": rng.random(2000)})
    frame["short"] = frame["rent"] - 20 * frame["hours"] > 300
    predictor, result = trained(frame, ["short"], max_leaves=2)
    (question,) = questions(rules_of(predictor)["root"])
    weights = {term["column"]: term["weight"] for term in question["sum"]}
    assert weights == pytest.approx({"rent": 1, "hours": -20}, rel=0.05)
    assert result.scores["accuracy"] > 0.98


def test_linear_leaves_are_sparse_and_find_a_piecewise_formula():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 6)), columns=list("abcdef"))
    frame["y"] = np.where(frame["a"] > 0, 10 + 3 * frame["b"], -2 * frame["c"]) + rng.normal(0, 0.1, 1500)
    predictor, _ = trained(frame, ["y"], leaves="linear", leaf_features=1, split_features=1, max_leaves=2)
    terms = [leaf["targets"][0]["terms"] for leaf in leaves_of(rules_of(predictor)["root"])]
    assert {term["column"]: term["weight"] for (term,) in terms} == pytest.approx({"b": 3, "c": -2}, rel=0.05)


def test_a_sum_that_equals_its_threshold_in_decimals_meets_it():
    question = Question(summands=(Summand(0.1, 0), Summand(0.2, 1)), threshold=0.09)
    tree = ReadableTree(
        Rules(SplitRule(question, LeafRule((Formula(0, 1.0),)), LeafRule((Formula(0, 2.0),))), ()),
        prepared("regression").dataset.problem,
    )
    assert tree(torch.tensor([[0.3, 0.3, 0, 0], [0.3, 0.3001, 0, 0]])).tolist() == [[1], [2]]


@pytest.mark.parametrize("leaves", ["constant", "linear"])
@pytest.mark.parametrize("columns", [["plan", "city"], ["income"]])
def test_it_copes_with_few_rows_and_one_kind_of_column(columns, leaves):
    for kind, n_rows in (("multiclass", 12), ("regression", 150)):
        frame = customers(kind, n_rows)[[*columns, *TARGETS[kind]]]
        predictor, _ = trained(frame, TARGETS[kind], leaves=leaves)
        expected = PrintedRules(as_text(predictor.explain())).predict(frame, predictor.schema.target.output_names)
        np.testing.assert_allclose(outputs(predictor, frame), expected, rtol=1e-5)


@pytest.mark.parametrize(("leaves", "max_params"), [("constant", 30), ("linear", 12), ("linear", 20), ("linear", 70)])
def test_max_params_bounds_the_tree(leaves, max_params):
    _, result = trained(customers("multiclass"), ["tier"], max_params, leaves=leaves)
    assert result.fold_sizes[0][0] <= max_params


def test_a_seed_fixes_the_rules_and_no_time_still_gives_a_tree():
    first, second = (run_trial(prepared(), "ant", QUICK | {"leaves": "linear"}) for _ in range(2))
    assert first.members[0].structure == second.members[0].structure
    assert np.isfinite(run_trial(prepared(), "ant", QUICK | {"rounds": 10**6}, seconds=0).predictions).all()


def test_its_run_has_an_empty_growth_record_as_a_form_of_ant():
    _, result = awkward_model("binary", "constant")
    assert result.artifacts["growth.json"] == []


def test_it_loads_and_explains_itself_without_scikit_learn(tmp_path):
    predictor, _ = awkward_model("multiclass", "linear")
    predictor.save(tmp_path)
    code = (
        "import sys; sys.modules['sklearn'] = None; from treetune.models import Predictor;"
        "print(*Predictor.load(sys.argv[1]).explain().rules, sep='\\n')"
    )
    done = subprocess.run([sys.executable, "-P", "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == list(predictor.explain().rules)
