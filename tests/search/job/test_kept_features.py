import os

import numpy as np
import pytest

from treetune.inputs.errors import InputError
from treetune.models.settings.backbone import FrozenBackbone, View
from treetune.search.job.kept_features import LIMIT_VARIABLE, KeptFeatures, share_kept, trim_cache

BACKBONE = FrozenBackbone("network", "", 64, 0, mirror=True)
IMAGES = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)
FEATURES = np.random.default_rng(1).normal(size=(16, 2, 2, 500)).astype(np.float16)


@pytest.fixture
def kept():
    kept = KeptFeatures(BACKBONE, b"weights")
    kept.write(IMAGES, View(), False, FEATURES)
    return kept


def test_features_are_found_by_the_pixels_the_view_and_the_weights(kept):
    np.testing.assert_array_equal(kept.read(IMAGES[::-1], View(), False), FEATURES[::-1])
    assert kept.read(IMAGES ^ 1, View(), False) is None
    assert kept.read(IMAGES, View(is_mirrored=True), False) is None
    assert KeptFeatures(BACKBONE, b"other weights").read(IMAGES, View(), False) is None
    assert share_kept(BACKBONE, IMAGES, BACKBONE.views) == 0.5


def test_exact_features_stand_for_rough_ones_and_not_the_reverse(kept):
    assert kept.read(IMAGES, View(), True) is not None
    kept.write(IMAGES, View(corner=0), True, FEATURES)
    assert kept.read(IMAGES, View(corner=0), False) is None


@pytest.mark.parametrize("n_bytes", [0, 50, 1000])
def test_a_file_that_was_cut_short_counts_as_missing(kept, home, n_bytes):
    os.truncate(next(home.rglob("*.npy")), n_bytes)
    assert kept.read(IMAGES, View(), False) is None


def test_the_least_lately_used_go_first_and_a_limit_of_zero_keeps_none(kept, home, monkeypatch):
    for file in home.rglob("*.npy"):
        os.utime(file, (1, 1))
    kept.read(IMAGES[:2], View(), False)
    monkeypatch.setenv(LIMIT_VARIABLE, "0.00001")
    trim_cache()
    assert len(list(home.rglob("*.npy"))) == 2
    assert kept.read(IMAGES[:2], View(), False) is not None
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    trim_cache()
    kept.write(IMAGES, View(), False, FEATURES)
    assert not list(home.rglob("*.npy"))
    monkeypatch.setenv(LIMIT_VARIABLE, "lots")
    with pytest.raises(InputError, match="number of gigabytes"):
        trim_cache()
