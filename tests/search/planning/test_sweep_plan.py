from dataclasses import asdict, replace

import pytest
from support import prepared

from treetune.inputs.errors import InputError
from treetune.models.registry import FAMILIES
from treetune.search.job.spec import JobSpec, make_spec
from treetune.search.planning.plan import make_plan

TABLE = prepared().dataset.problem
IMAGES = prepared("images", n_rows=30).dataset.problem
PHOTOS = replace(IMAGES, image_shape=(3, 224, 224))


def sweep_of(sweep, problem=TABLE, **settings):
    return make_plan(make_spec({"sweep": sweep, **settings}), problem).sweep


def varying_fields(sweep):
    first, *others = map(asdict, sweep.configs)
    return {name for other in others for name in first if other[name] != first[name]}


@pytest.mark.parametrize(
    "given",
    [
        "treenet.k=3,1",
        " treenet.k = 3, 1",
        {"treenet.k": [3, 1]},
        {"treenet.k": "3,1"},
        {"treenet": {"k": range(3, 0, -2)}},
    ],
)
def test_each_spelling_gives_typed_values_in_the_order_given_and_survives_storing(given):
    stored = JobSpec.model_validate_json(make_spec({"sweep": given}).model_dump_json())
    sweep = make_plan(stored, TABLE).sweep
    assert (sweep.parameter, sweep.values) == ("treenet.k", (3, 1))


def test_a_flag_replaces_the_sweep_of_a_job_file(tmp_path):
    (tmp_path / "job.yaml").write_text("sweep:\n  treenet.k: [1, 2]\n")
    assert make_spec({}, tmp_path / "job.yaml").sweep.values == ["1", "2"]
    assert make_spec({"sweep": "ant.width=8,16"}, tmp_path / "job.yaml").sweep.parameter == "ant.width"


@pytest.mark.parametrize(
    ("sweep", "problem", "takes_effect"),
    [
        ("treenet.k=1,9,2", TABLE, lambda config: config.loss in ("mcl", "cmcl") and config.heads >= 9),
        ("treenet.beta=0.5,1", TABLE, lambda config: config.loss == "cmcl"),
        ("treenet.share_depth=0,5", TABLE, lambda config: config.depth >= 5),
        ("treenet.share_depth=0,2", PHOTOS, lambda config: config.frozen is None),
        ("treenet.depth=4,1", TABLE, lambda config: config.share_depth <= 1),
        ("treenet.n_bins=4,8", TABLE, lambda config: config.embedding == "bins"),
        ("treenet.loss=independent,mcl,score_averaged", TABLE, lambda config: config.heads > 1),
        ("dndt.cuts=1,2", TABLE, lambda config: config.mode == "tree" and len({*config.cuts.values()}) == 1),
        ("dndt.cuts.age=0,5", TABLE, lambda config: config.mode == "tree"),
        ("dndt.forest_cuts=1,3", TABLE, lambda config: config.mode in ("joint", "vote")),
        ("dndt.depth=2,10", TABLE, lambda config: config.mode == "grown"),
        ("dndt.depth=2,4", replace(TABLE, outputs=tuple(map(str, range(60)))), lambda config: config.mode == "grown"),
        ("dndt.mode=tree,joint,grown", TABLE, lambda config: any(config.cuts.values())),
        ("prototree.depth=2,4", IMAGES, lambda config: config.prototypes >= 2),
        ("prototree.prototypes=2,5", IMAGES, lambda config: config.depth >= 3),
    ],
)
def test_the_parameter_takes_effect_and_nothing_else_varies(sweep, problem, takes_effect):
    planned = sweep_of(sweep, problem)
    assert all(map(takes_effect, planned.configs))
    assert varying_fields(planned) == {sweep.partition("=")[0].split(".")[1]}


def test_the_base_is_the_first_starter_in_which_the_parameter_takes_effect(monkeypatch):
    starters = [{"width": 16}, {"width": 32, "loss": "mcl", "heads": 2}, {"width": 64, "loss": "mcl", "heads": 8}]
    monkeypatch.setattr(FAMILIES["treenet"], "starters", lambda problem: starters)
    assert {(config.width, config.heads) for config in sweep_of("treenet.k=1,3").configs} == {(32, 3)}
    assert {config.width for config in sweep_of("treenet.dropout=0,0.3").configs} == {16}


def test_pins_and_presets_move_the_base_and_the_sweep_overrules_a_preset():
    pins = {"dndt.preset": "paper-tree", "dndt.epochs": 7, "dndt.cuts.city": 0}
    configs = sweep_of("dndt.cuts=2,3", set=pins).configs
    assert [config.cuts for config in configs] == [{"age": n, "income": n, "plan": n, "city": 0} for n in (2, 3)]
    assert {(config.epochs, config.temperature) for config in configs} == {(7, 0.1)}


def test_a_sweep_has_one_family_no_race_and_the_backbone_of_every_value():
    plan = make_plan(make_spec({"sweep": "prototree.backbone_side=112,160"}), PHOTOS)
    [only] = plan.all_plans
    assert {backbone.side for backbone in only.backbones()} == {112, 160}
    plan = make_plan(make_spec({"sweep": "dndt.depth=2,3"}), TABLE)
    assert (len(plan.all_plans), plan.is_raced) == (1, False)


def test_trials_beyond_the_last_whole_round_are_mentioned():
    assert sweep_of("treenet.k=1,2,3", trials=6).warnings == ()
    assert "runs 6 of the 8 trials" in sweep_of("treenet.k=1,2,3", trials=8).warnings[0]


@pytest.mark.parametrize(
    ("sweep", "settings", "message"),
    [
        ("treenet.k", {}, "write FAMILY.PARAM=A,B,C"),
        ("k=1,2", {}, "write FAMILY.PARAM=A,B,C"),
        ("treenet.k=1", {}, "two or more values"),
        ("treenet.k=1,,2", {}, "a value is empty"),
        ({"treenet.k": {"low": 1, "high": 3}}, {}, "as a list"),
        (["treenet.k=1,2", "treenet.heads=2,3"], {}, "varies one parameter"),
        ("treenet.dropout=0.1,0.10", {}, "treenet.dropout=0.1 twice"),
        ("treenet.k=1,many", {}, "treenet.k cannot be 'many'"),
        ("treenet.k=0,1", {}, "treenet.k must be"),
        ("treenet.frequency=1,inf", {}, "treenet.frequency"),
        ("trenet.k=1,2", {}, "Did you mean 'treenet'"),
        ("treenet.head=1,2", {}, "Did you mean 'heads'"),
        ("dndt.cuts.aeg=1,2", {}, "Did you mean 'age'"),
        ("dndt.preset=paper-tree,paper-forest", {}, "sets several parameters"),
        ("ant.max_leaves=4,8", {}, "a pick that a sweep does not make"),
        ("prototree.depth=2,3", {}, "cannot do classification on tables"),
        ("treenet.k=1,2", {"set": {"treenet.k": 1}}, "cannot also be set"),
        ("treenet.k=1,2", {"set": {"ant.width": 8}}, "ant.width is set, but"),
        ("treenet.k=1,2", {"space": {"treenet.width": [8, 16]}}, "treenet.width has a range"),
        ("treenet.k=1,2", {"families": "treenet,ant"}, "--families names another"),
        ("dndt.cuts=1,2", {"scorecard": True}, "--scorecard and --sweep"),
        ("ant.width=8,16", {"readable": True}, "--readable and --sweep"),
        ("treenet.k=1,2", {"sampler": "random"}, "--sampler has no use"),
        ("treenet.k=1,2,3", {"trials": 2}, "each of its 3 values"),
        ("treenet.k=1,2", {"set": {"treenet.loss": "independent"}}, "only where treenet.loss is mcl or cmcl"),
        ("dndt.depth=2,3", {"set": {"dndt.preset": "paper-tree"}}, "only where dndt.mode is grown.*make that tree"),
        ("treenet.k=1,3", {"set": {"treenet.heads": 2}}, r"treenet.k=3 cannot be trained: k \(3\) is more than heads"),
        ("treenet.width=8,4000", {"max_params": 20_000}, "treenet.width=4000 cannot be trained.*--max-params"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(sweep, settings, message):
    with pytest.raises(InputError, match=message):
        sweep_of(sweep, **settings)
