from dataclasses import replace

import pytest
from support import prepared, tiny_backbone

from treetune.inputs.errors import InputError
from treetune.search.job.spec import make_spec
from treetune.search.planning import backbones
from treetune.search.planning.plan import make_plan


def settle(dataset=None, **options):
    choice = backbones.BackboneChoice(make_spec(options), dataset or prepared("images", n_rows=30).dataset, 0)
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
