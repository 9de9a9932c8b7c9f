from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.problem import Feature, Problem
from treetune.models.readable.learning.rounding.monotone import with_ordered_leaves
from treetune.models.readable.rules import Condition, Formula, LeafRule, Question, Rules, SplitRule, rules_from_json
from treetune.models.readable.tree import ReadableTree

DIRECTIONS = {"up": 1, "down": -1}


def contrary_table(kind):
    """Return rows whose target mostly follows `DIRECTIONS`, but goes against them in places."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(700, 3)), columns=["up", "down", "free"])
    frame["group"] = rng.choice(["a", "b", "c", None], 700)
    signal = np.where(frame["group"] == "a", -1, 2) * frame["up"] + np.sin(3 * frame["up"]) + frame["free"] ** 2
    signal += np.where(frame["free"] > 1, 1, -1.5) * frame["down"] + rng.normal(0, 0.5, 700) - 1
    frame["up"] = frame["up"].mask(rng.random(700) < 0.1)
    targets = {"y": signal > 0} if kind == "binary" else {"y": 1000 * signal, "z": signal - 3 * frame["down"].abs()}
    data = prepare_table(frame.assign(**targets), list(targets), n_folds=1)
    problem = data.dataset.problem
    features = tuple(replace(feature, monotone=DIRECTIONS.get(feature.name, 0)) for feature in problem.features)
    return replace(data, dataset=replace(data.dataset, problem=replace(problem, features=features)))


def rises(tree, rows, column, values):
    """Return each output's change from one value to the next, as [rows, values - 1, outputs]."""
    swept = rows[:, None].repeat(1, len(values), 1)
    swept[:, :, column] = values
    outputs = tree(swept.flatten(0, 1)).unflatten(0, swept.shape[:2])
    if tree.task == "classification":
        outputs = outputs[..., 1:] - outputs[..., :1]
    return outputs.diff(dim=1)


@pytest.mark.parametrize("kind", ["binary", "several"])
@pytest.mark.parametrize(
    "pins",
    [{"leaves": "constant"}, {"leaves": "linear", "splits": "oblique"}, {"splits": "plain", "teacher_rows": 1500}],
)
def test_no_sweep_of_a_monotone_column_goes_the_wrong_way(kind, pins):
    data = contrary_table(kind)
    problem = data.dataset.problem
    result = run_trial(data, "readable", {"rounds": 2, "epochs": 3, "teacher_rows": 0, "max_leaves": 16} | pins)
    rng = np.random.default_rng(1)
    rows = np.column_stack([rng.normal(0, 1.5, (300, 3)), rng.integers(-1, 3, 300)])
    rows = torch.from_numpy(np.where(rng.random(rows.shape) < 0.1, np.nan, rows)).float()
    values = torch.cat([torch.tensor([-1e4]), torch.linspace(-3, 3, 120), torch.tensor([1e4])])
    for member in (*result.members, result.refit.member):
        tree = ReadableTree(rules_from_json(member.structure), problem)
        for column, direction in enumerate(DIRECTIONS.values()):
            changes = direction * rises(tree, rows, column, values)
            assert changes.min() >= 0
            assert changes.max() > 0


def random_rule(rng, depth):
    if not depth:
        return LeafRule((Formula(0, float(rng.integers(100))),))
    column = int(rng.integers(4))
    condition = Condition(column, "at_most", cut=float(rng.integers(6)))
    if rng.random() < 0.15:
        condition = Condition(column, "missing")
    elif column == 3:
        condition = Condition(column, "among", codes=(int(rng.integers(3)),), missing=rng.random() < 0.5)
    question = Question((replace(condition, negated=rng.random() < 0.5),))
    return SplitRule(question, random_rule(rng, depth - 1), random_rule(rng, depth - 1))


@pytest.mark.parametrize("seed", range(10))
def test_any_plain_tree_is_put_in_order(seed):
    rng = np.random.default_rng(seed)
    features = (Feature("up", monotone=1), Feature("down", monotone=-1), Feature("free"), Feature("group", 3))
    problem = Problem("regression", ("y",), 100, features)
    rules = Rules(random_rule(rng, 5), ((0, 2.0), (1, 3.0), (2, 1.0)), tuple(rng.integers(50, size=32).tolist()))
    tree = ReadableTree(with_ordered_leaves(rules, problem), problem)
    rows = np.column_stack([rng.integers(7, size=(1000, 3)), rng.integers(-1, 3, 1000)])
    rows = torch.from_numpy(np.where(rng.random(rows.shape) < 0.2, np.nan, rows)).float()
    assert rises(tree, rows, 0, torch.arange(7.0)).min() >= 0
    assert rises(tree, rows, 1, torch.arange(7.0)).max() <= 0


def test_leaves_that_no_row_can_move_between_keep_their_values():
    def split(column, yes, no):
        return SplitRule(Question((Condition(column, "at_most"),)), yes, no)

    def leaf(value):
        return LeafRule((Formula(0, value),))

    problem = Problem("regression", ("y",), 100, (Feature("up", monotone=1), Feature("free")))
    root = split(0, split(1, leaf(1.0), leaf(9.0)), split(1, leaf(2.0), leaf(5.0)))
    ordered = with_ordered_leaves(Rules(root, (), (10, 10, 10, 10)), problem)
    assert ordered.root == split(0, split(1, leaf(1.0), leaf(7.0)), split(1, leaf(2.0), leaf(7.0)))
