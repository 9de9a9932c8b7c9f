from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

from treetune.models.settings.backbone import DEFAULT_PRETRAINED, FrozenBackbone, View
from treetune.models.training.devices import precision
from treetune.models.training.neural_tree import count_parameters
from treetune.models.vision import pretrained
from treetune.models.vision.views import as_seen

RESNET = FrozenBackbone(DEFAULT_PRETRAINED, "", 64, 0, mirror=False)
DINO = FrozenBackbone("vit_small_patch14_dinov2.lvd142m", "", 56, 0, mirror=False, class_token=True)
IMAGES = np.random.default_rng(0).integers(256, size=(3, 40, 50, 3), dtype=np.uint8)


def random_weights(backbone):
    """Every tensor differs from its start, so that none can be left out unnoticed."""
    tensors = pretrained._create(backbone, pretrained=False).state_dict()
    noise = {name: 0.2 * torch.rand(value.shape) * (value.ndim == 1) for name, value in tensors.items()}
    return safetensors.torch.save({name: (value + noise[name]).to(value.dtype) for name, value in tensors.items()})


@pytest.mark.parametrize(("backbone", "shape"), [(RESNET, (3, 2, 2, 512)), (DINO, (3, 5, 4, 384))])
def test_the_default_networks_are_timms(backbone, shape):
    weights = random_weights(backbone)
    with mock.patch.object(pretrained, "_create", side_effect=AssertionError("timm is not needed")):
        ours = pretrained.FeatureExtractor(backbone, weights)
    with mock.patch.object(pretrained, "default_network", return_value=None):
        timms = pretrained.FeatureExtractor(backbone, weights)
    features = ours(torch.from_numpy(IMAGES))
    assert features.shape == shape
    torch.testing.assert_close(features, timms(torch.from_numpy(IMAGES)), rtol=1e-4, atol=1e-4)
    assert count_parameters(ours) == count_parameters(timms)


def test_rough_features_are_near_the_exact_ones(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda kind: True)
    extractor = pretrained.FeatureExtractor(DINO, random_weights(DINO))
    exact, rough = (extractor.extract(IMAGES, roughly=roughly).astype(float) for roughly in (False, True))
    assert 0 < np.abs(exact - rough).mean() < 0.03 * np.abs(exact).mean()


def test_a_backbone_of_the_first_release_keeps_its_key():
    assert FrozenBackbone(DEFAULT_PRETRAINED, "", 224, 0, True).key == "12c99f573f9b"
    assert len({backbone.key for backbone in (DINO, replace(DINO, class_token=False), replace(DINO, crops=2))}) == 3


@pytest.mark.parametrize("channels", [1, 3])
def test_a_close_up_keeps_its_own_corner_and_loses_the_opposite_one(channels):
    image = np.zeros((1, 40, 60, channels), dtype=np.uint8)
    image[:, :4, -4:] = 255
    assert as_seen(image, View(corner=1))[0, 0, -1].min() == 255
    assert as_seen(image, View(is_mirrored=True, corner=1))[0, 0, 0].min() == 255
    assert not as_seen(image, View(corner=2)).any()
