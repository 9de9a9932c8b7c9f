import random
from dataclasses import replace

import pytest
from support import prepared

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Feature, Problem
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan


def plan(kind="binary", **options):
    return make_plan(make_spec(options), prepared(kind).dataset.problem)


def configs(family, **options):
    """The starters, and a hundred random draws."""
    searched, rng = plan(**options).families[family], random.Random(0)
    return [searched.config(p) for p in [*searched.starters(), *(searched.any_feasible(rng) for _ in range(100))]]


def test_treenets_structure_is_searched():
    drawn = configs("treenet")
    assert {(c.depth, c.share_depth) for c in drawn} >= {(2, 0), (2, 1), (2, 2)}
    assert len({c.heads for c in drawn}) > 3
    assert len({c.k for c in drawn if c.loss == "mcl"}) > 2


def test_dndt_searches_each_columns_cuts():
    trees = [config.cuts for config in configs("dndt", set={"dndt.mode": "tree"})]
    assert {cuts["age"] for cuts in trees} == {0, 1, 2, 3, 4, 5}
    assert {cuts["plan"] for cuts in trees} == {0, 1, 2}


def test_ranges_bind_starters_and_draws_alike():
    space = {"treenet": {"width": [24, 48], "learning_rate": {"low": 0.1, "high": 0.2}, "heads": {"high": 3}}}
    for config in configs("treenet", space=space):
        assert config.width in (24, 48)
        assert 0.1 <= config.learning_rate <= 0.2
        assert config.heads in (2, 3)


def test_a_pin_narrows_what_it_depends_on():
    for config in configs("treenet", set={"treenet.k": "6"}):
        assert config.k == 6
        assert config.heads >= 6
        assert config.loss in ("mcl", "cmcl")


def test_one_columns_cuts_overrule_those_of_all():
    for config in configs("dndt", set={"dndt.cuts.age": "4", "dndt.cuts": "1"}):
        assert (config.mode, config.cuts) == ("tree", {"age": 4, "income": 1, "plan": 1, "city": 1})


def test_ranges_for_both_kinds_of_dndt_can_stand_together():
    space = {"dndt": {"cuts.age": {"high": 3}, "trees": {"low": 8, "high": 64}}}
    assert max(config.cuts["age"] for config in configs("dndt", space=space)) == 3


def test_cuts_on_any_column_mean_a_single_tree():
    problem = Problem("classification", ("a", "b"), 99, tuple(Feature(f"c{n}", relevance=1 / n) for n in range(1, 30)))
    searched = make_plan(make_spec({"set": {"dndt.cuts.c29": 3}}), problem).families["dndt"]
    assert {(params["mode"], params["cuts.c29"]) for params in searched.starters()} == {("tree", 3)}


def test_a_pin_overrules_a_preset():
    for config in configs("dndt", set={"dndt.preset": "paper-forest", "dndt.trees": "3"}):
        assert (config.mode, config.trees, config.columns_per_tree) == ("vote", 3, 10)


def test_the_oracle_is_the_objective_only_when_asked_for():
    assert (plan().metric.name, list(plan().families)) == ("log_loss", ["treenet", "dndt", "ant"])
    assert list(plan(metric="oracle_accuracy").families) == ["treenet"]


@pytest.mark.parametrize(
    ("options", "has_room"),
    [
        ({}, True),
        ({"trials": 4}, True),
        ({"families": "ant", "trials": 2, "set": {"ant.width": 8, "ant.router": "linear"}}, True),
        ({"trials": 3}, False),
        ({"families": "dndt,treenet"}, False),
        ({"set": {"ant.preset": "sarcos"}}, False),
        ({"space": {"ant.transformer": ["dense", "tanh"]}}, False),
        ({"kind": "images"}, False),
    ],
)
def test_a_table_search_has_a_readable_tree_where_the_settings_leave_room(options, has_room):
    assert ("readable" in plan(**options).pick_plans) == has_room


def test_each_form_of_ant_takes_the_pins_that_it_has():
    both = plan(set={"ant.max_leaves": "8", "ant.width": 16, "ant.epochs": 7})
    soft, readable = (form.config(form.starters()[0]) for form in (both.families["ant"], both.pick_plans["readable"]))
    assert (soft.width, soft.epochs, readable.max_leaves, readable.epochs) == (16, 7, 8, 7)


@pytest.mark.parametrize("options", [{"readable": True}, {"max_params": 8, "families": "ant"}])
def test_the_readable_tree_stands_alone_when_asked_for_or_when_nothing_else_fits(options):
    alone = plan(**options)
    assert alone.families == {"ant": alone.pick_plans["readable"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": "ant,dnt"}, "Did you mean 'dndt'"),
        ({"metric": "auc"}, "Did you mean 'roc_auc'"),
        ({"metric": "rmse"}, "is for regression"),
        ({"set": {"heads": 4}}, "FAMILY.PARAM"),
        ({"set": {"treenet.head": 4}}, "Did you mean 'heads'"),
        ({"set": {"treenet.heads": "four"}}, "treenet.heads cannot be 'four'"),
        ({"set": {"treenet.heads": 0}}, "treenet.heads must be positive"),
        ({"set": {"treenet.loss": "best"}}, "'mcl' or 'cmcl'"),
        ({"set": {"treenet.heads": 2, "treenet.k": 3}}, r"k \(3\) is more than heads \(2\)"),
        ({"set": {"dndt.cuts.agee": 1}}, "Did you mean 'age'"),
        ({"set": {"dndt.cuts": 500}}, "fit in memory"),
        ({"set": {"dndt.preset": "paper"}}, "Did you mean 'paper-tree'"),
        ({"set": {"ant.width": 8}, "families": "dndt"}, "not among --families"),
        ({"space": {"ant.width": {"low": 9, "high": 8}}}, "is empty"),
        ({"space": {"ant.width": {"lo": 9}}}, "Did you mean 'low'"),
        ({"space": {"ant.router": "mlp"}}, "list of options"),
        ({"max_params": 1}, "--max-params is 1"),
        ({"readable": True, "families": "dndt"}, "needs ant among --families"),
        ({"scorecard": True, "kind": "images"}, "not images"),
        ({"readable": True, "metric": "oracle_accuracy"}, "one answer"),
        ({"readable": True, "set": {"ant.width": 8}}, "no setting for --readable called 'ant.width'"),
        ({"readable": True, "set": {"treenet.heads": 2}}, "no setting for --readable"),
        ({"readable": True, "set": {"ant.split_features": 4}}, "from 1 to 3"),
        ({"readable": True, "max_params": 5}, "one split and two leaves need 8"),
        ({"set": {"ant.max_leafs": 8}}, "Did you mean 'max_leaves'"),
        ({"set": {"ant.readable": True}}, "no ant parameter 'readable'"),
        ({"set": {"ant.max_leaves": 8}, "trials": 3}, "--trials 3 leaves it no room"),
        ({"set": {"ant.max_leaves": 8, "ant.transformer": "dense"}}, "ant.transformer rules it out"),
        ({"kind": "regression", "set": {"treenet.loss": "cmcl"}}, "needs classes"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        plan(**options)


def test_very_many_classes_get_a_scorecard_only_on_request():
    problem = replace(prepared("multiclass").dataset.problem, outputs=tuple(map(str, range(51))))
    assert [*make_plan(make_spec({}), problem).pick_plans] == ["readable"]
    assert "scorecard" in make_plan(make_spec({"scorecard": True}), problem).pick_plans
    assert "scorecard" in make_plan(make_spec({"set": {"dndt.teachers": 1}}), problem).pick_plans


@pytest.mark.parametrize("kind", ["binary", "images"])
def test_on_a_gpu_the_space_goes_on_to_larger_sizes_and_the_starters_stay(kind):
    problem = replace(prepared(kind).dataset.problem, n_rows=100_000)
    plans = [make_plan(make_spec({}), replace(problem, has_gpu=has_gpu)).families for has_gpu in (False, True)]
    for family in ("treenet", "ant"):
        on_a_cpu, on_a_gpu = (plan[family] for plan in plans)
        assert list(map(on_a_cpu.config, on_a_cpu.starters())) == list(map(on_a_gpu.config, on_a_gpu.starters()))
        for name in ("width", "batch_size"):
            assert set(on_a_cpu.space[name].options) < set(on_a_gpu.space[name].options)
    assert plans[1]["treenet"].space["heads"].high > plans[0]["treenet"].space["heads"].high
