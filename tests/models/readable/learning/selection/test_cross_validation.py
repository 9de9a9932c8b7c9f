import numpy as np
import pandas as pd
import pytest
from support import run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.predictor import Predictor
from treetune.models.readable.family import FAMILY
from treetune.models.readable.rules import LeafRule, SplitRule, rules_from_json, walk
from treetune.models.saved import SavedModel

QUICK = {"rounds": 1, "epochs": 3, "teacher_rows": 0, "max_leaves": 8}


def table(signal, n_rows=900, noise=0.3):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    return frame.assign(y=signal(frame) + rng.normal(0, noise, n_rows))


def shipped(frame, n_folds=3, **pins):
    """Return the rules that were fitted on all rows, and the trial's result."""
    result = run_trial(prepare_table(frame, ["y"], n_folds=n_folds), "readable", QUICK | pins)
    return rules_from_json(result.refit.member.structure), result


def questions(rules):
    return [rule.question for rule in walk(rules.root) if isinstance(rule, SplitRule)]


def has_terms(rules):
    return any(formula.summands for rule in walk(rules.root) if isinstance(rule, LeafRule) for formula in rule.formulas)


def two_slopes(frame):
    return np.where(frame["a"] > 0, 2 * frame["b"], 3 - frame["c"])


def test_two_slopes_get_one_plain_split_and_linear_leaves_fitted_on_all_rows():
    rules, result = shipped(table(two_slopes))
    (question,) = questions(rules)
    assert [condition.column for condition in question.conditions] == [0]
    assert has_terms(rules)
    assert sum(rules.support) == 900
    assert [n_leaves for _, n_leaves in result.fold_sizes] == [2, 2, 2]
    assert result.metrics["cart_error_ratio"] > 1.5


def test_a_slanted_step_gets_a_sum_and_the_explanation_says_what_plain_splits_would_cost():
    frame = table(lambda frame: 3.0 * (frame["a"] + frame["b"] - frame["c"] > 0))
    rules, result = shipped(frame)
    assert any(question.summands for question in questions(rules))
    cost = result.metrics["plain_splits_error_ratio"] - 1
    assert cost > 0.2
    assert "plain splits" in result.notes[0]
    assert f"{cost:.1%} more RMSE" in result.notes[0]
    data = prepare_table(frame, ["y"])
    predictor = Predictor(SavedModel(data.schema, data.dataset.problem, (result.refit.member,), (1.0,), {}))
    assert result.notes[0] in predictor.explain().notes


@pytest.mark.parametrize("pins", [{"leaves": "constant"}, {"split_features": 1}, {"splits": "and"}])
def test_pins_hold_against_a_better_form(pins):
    rules, _ = shipped(table(lambda frame: 6.0 * (frame["a"] + frame["b"] > 0) + frame["c"]), **pins)
    assert has_terms(rules) == ("leaves" not in pins)
    assert any(question.summands for question in questions(rules)) == ("leaves" in pins)


def test_a_sharp_step_gets_carts_own_tree():
    rules, result = shipped(table(lambda frame: 100.0 * (frame["a"] > 1.2345), noise=0.01), n_folds=1, shrinkage=30.0)
    (question,) = questions(rules)
    assert question.conditions[0].cut == pytest.approx(1.2345, abs=0.02)
    assert sorted(leaf.formulas[0].bias for leaf in (rules.root.yes, rules.root.no)) == pytest.approx([0, 100], abs=0.1)
    assert result.metrics["cart_error_ratio"] == pytest.approx(1, abs=0.02)


def test_noise_gets_one_leaf_and_an_error_that_does_not_flatter():
    frame = table(lambda frame: 0, n_rows=300, noise=1)
    rules, result = shipped(frame, n_folds=5, rounds=4)
    assert not questions(rules)
    assert result.scores["rmse"] >= 0.995 * frame["y"].std(ddof=0)


def test_a_folds_tree_owes_nothing_to_its_validation_rows_but_its_recipe():
    data = prepare_table(table(lambda frame: 3.0 * (frame["a"] + frame["b"] > 0)), ["y"], n_folds=1)
    pins = QUICK | {"splits": "oblique", "leaves": "constant", "max_leaves": 2}
    first = run_trial(data, "readable", pins)
    data.dataset.examples.y[data.dataset.validation_rows(0)] *= 1.01
    second = run_trial(data, "readable", pins)
    assert first.metrics["rounds_kept"] == second.metrics["rounds_kept"]
    assert first.members[0].structure["root"] == second.members[0].structure["root"]


def test_the_leaf_limit_follows_the_classes_and_a_users_own_is_kept_with_a_note():
    rng = np.random.default_rng(0)
    labels = np.arange(1600) % 80
    cells = np.column_stack([labels % 10, labels // 10]) + rng.uniform(0, 0.8, (1600, 2))
    frame = pd.DataFrame(cells, columns=["a", "b"]).assign(y=[f"class {label}" for label in labels])
    max_leaves = FAMILY.space(prepare_table(frame, ["y"]).dataset.problem)["max_leaves"].high
    pins = {"n_folds": 1, "leaves": "constant", "splits": "plain"}
    _, result = shipped(frame, max_leaves=max_leaves, **pins)
    assert result.scores["accuracy"] > 0.9
    assert not result.notes
    rules, result = shipped(frame, max_leaves=8, **pins)
    assert len(rules.support) == 8
    assert "8 leaves and there are 80 classes" in result.notes[-1]
