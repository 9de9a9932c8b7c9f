from dataclasses import replace

import numpy as np
import pytest
from support import prepared, tiny_backbone

from treetune.inputs.errors import InputError
from treetune.search.job.capacity import NodeCapacity
from treetune.search.job.kept_features import KeptFeatures
from treetune.search.job.records import BackboneCost
from treetune.search.job.spec import make_spec
from treetune.search.planning.backbones import sample
from treetune.search.planning.backbones.choice import BackboneChoice
from treetune.search.planning.backbones.timing import BackboneTimer, FetchedBackbone
from treetune.search.planning.plan import make_plan


def settle(dataset=None, nodes=(), **options):
    choice = BackboneChoice(make_spec(options), dataset or prepared("images", n_rows=30).dataset, nodes=nodes)
    choice.settle()
    return choice


def photos():
    dataset = prepared("images", n_rows=30).dataset
    return replace(dataset, problem=replace(dataset.problem, image_shape=(3, 200, 200)))


def test_families_and_backbones_follow_the_images_size():
    small, large = (make_plan(make_spec({}), d.problem).families for d in (prepared("images").dataset, photos()))
    assert (list(small), list(large)) == (["treenet", "ant", "prototree"], ["treenet", "prototree"])
    assert not small["prototree"].backbones()
    assert large["prototree"].backbones() == large["treenet"].backbones()
    assert [backbone.name for backbone in large["prototree"].backbones()] == ["resnet18.a1_in1k"]


def test_with_no_network_the_search_trains_from_scratch_and_says_why(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    choice = settle(photos())
    assert choice.spec.set == {"treenet.backbone": "small", "prototree.backbone": "small"}
    assert "The weights of resnet18.a1_in1k cannot be had" in choice.warnings[0]
    with pytest.raises(InputError, match=r"cannot be had.*backbone_file"):
        settle(set={"prototree.backbone": "resnet18.a1_in1k"})


def test_a_short_budget_gives_up_mirroring_but_nothing_that_the_user_set(tmp_path):
    pins = {"prototree": tiny_backbone(tmp_path)}
    assert [backbone.mirror for backbone in settle(set=pins, trials=1).needed] == [True]
    short = settle(set=pins, budget=1e-6)
    assert [(backbone.mirror, backbone.side) for backbone in short.needed] == [(False, 64)]
    assert "Using prototree.mirror=False" in short.warnings[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "resnet_18"}, "no timm backbone 'resnet_18'"),
        ({"backbone": "resnet18"}, "cannot be had"),
        ({"backbone": "small"}, "backbone_file needs backbone"),
        ({"backbone_file": "gone.safetensors"}, "There is no file gone"),
        ({"tuned_stages": 7}, "has 5 stages"),
    ],
)
def test_a_bad_backbone_is_refused_with_its_cause(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        settle(set={"prototree": tiny_backbone(tmp_path) | change})


@pytest.fixture
def timed(monkeypatch):
    """Stands in for the downloads and the clock: at 224 pixels an image takes 1 s, 4 s or 12 s."""
    machine = {"bfloat16_speed": 1.0, "unavailable": "nothing"}

    def fetch(timer, backbone):
        if machine["unavailable"] in backbone.name:
            raise InputError(f"The weights of {backbone.name} cannot be had.")
        seconds = {"resnet18": 1, "vit_smal": 4, "vit_base": 12}[backbone.name[:8]] * (backbone.side / 224) ** 2
        cost = BackboneCost(params=1, seconds_per_image=seconds, bytes_per_image=1)
        return FetchedBackbone(b"weights", cost, machine["bfloat16_speed"])

    monkeypatch.setattr(BackboneTimer, "fetch", fetch)
    return machine


def chosen(choice):
    [backbone] = choice.needed
    return backbone.name[:8], backbone.side, backbone.mirror


@pytest.mark.parametrize(
    ("budget", "expected", "warns"),
    [
        (700, ("vit_smal", 224, True), False),
        (400, ("vit_smal", 224, False), False),
        (200, ("vit_smal", 168, False), False),
        (172, ("resnet18", 224, True), False),
        (62, ("resnet18", 160, False), True),
        (5, ("resnet18", 112, False), True),
    ],
)
def test_all_families_get_the_best_backbone_that_fits(timed, budget, expected, warns):
    choice = settle(photos(), budget=budget, workers=1)
    assert (chosen(choice), bool(choice.warnings)) == (expected, warns)
    plans = make_plan(choice.spec, choice.dataset.problem).all_plans
    assert [plan.family.name for plan in plans] == ["treenet", "prototree", "parts"]
    assert all(plan.backbones() == choice.needed.keys() for plan in plans)
    assert all(backbone.class_token == backbone.name.startswith("vit") for backbone in choice.needed)


def test_a_gpu_climbs_higher_and_missing_weights_end_the_climb(timed):
    dataset = replace(photos(), problem=replace(photos().problem, has_gpu=True))
    assert chosen(settle(dataset, [NodeCapacity(4, 1)], budget=700))[0] == "vit_base"
    timed["unavailable"] = "vit"
    choice = settle(photos(), budget=700, workers=1)
    assert chosen(choice) == ("resnet18", 224, True)
    assert "cannot be had" in choice.warnings[0]


def test_bfloat16_is_used_only_where_it_buys_a_better_backbone(timed):
    timed["bfloat16_speed"] = 2.0
    for budget, is_rough in [(700, False), (400, True)]:
        choice = settle(photos(), budget=budget, workers=1)
        assert chosen(choice) == ("vit_smal", 224, True)
        assert [found.cost.in_bfloat16 for found in choice.needed.values()] == [is_rough]


def test_features_in_the_cache_cost_nothing(timed):
    [backbone] = settle(photos(), budget=700, workers=1).needed
    for view in backbone.views:
        KeptFeatures(backbone, b"weights").write(photos().examples.x, view, False, np.zeros((30, 1), np.float16))
    assert list(settle(photos(), budget=5, workers=1).needed) == [backbone]


def test_where_nothing_fits_a_sample_has_every_class_in_every_fold(timed, monkeypatch):
    monkeypatch.setattr(sample, "_LEAST_IMAGES", 60)
    whole = prepared("images", n_folds=3, n_rows=300).dataset
    choice = settle(replace(whole, problem=replace(whole.problem, image_shape=(3, 200, 200))), budget=72, workers=1)
    dataset = choice.dataset
    assert 90 <= dataset.problem.n_rows == len(dataset.examples.x) == len(dataset.names) <= 110
    assert len(set(zip(dataset.folds, dataset.examples.y, strict=True))) == 9
    assert (dataset.examples.x[:8] == whole.examples.x[:8]).all()
    assert f"a sample of {dataset.problem.n_rows} of the 300 images" in choice.warnings[-1]
