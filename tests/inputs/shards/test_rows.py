"""Sharded images are indexed, saved, split and trained on as a plain array is."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import run_trial, saved_model, stripes, write_image_folder

from treetune.inputs.dataset import Dataset
from treetune.inputs.images import pictures
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.shards import files
from treetune.inputs.shards.rows import is_sharded, joined, sharded, take
from treetune.models.predictor import Predictor

WHOLE, _ = stripes(20)
INDICES = [3, -1, slice(None), slice(5, 17, 3), slice(0), np.array([19, 0, 7, 7]), np.arange(20) % 3 == 0]


def in_three_shards():
    return sharded([part.__getitem__ for part in np.split(WHOLE, [4, 15])], [4, 11, 5], WHOLE)


def shard_everything(monkeypatch):
    for module in (pictures, files):
        monkeypatch.setattr(module, "LARGEST_WHOLE_BYTES", 0)
    monkeypatch.setattr(pictures, "CHUNK_BYTES", 5000)


@pytest.mark.parametrize("rows", INDICES, ids=str)
def test_indexing_gives_what_the_plain_array_does(rows):
    for x in (
        in_three_shards(),
        files.spooled(np.split(WHOLE, 4)),
        joined(WHOLE[:6], take(in_three_shards(), slice(6, 20))),
    ):
        assert (is_sharded(x), x.shape, x.dtype) == (True, WHOLE.shape, WHOLE.dtype)
        np.testing.assert_array_equal(x[rows], WHOLE[rows], strict=True)


def test_taking_rows_keeps_only_their_shards():
    taken = take(in_three_shards(), slice(16, 19))
    assert len(taken.shards) == 1
    np.testing.assert_array_equal(taken, WHOLE[16:19])


@pytest.mark.filterwarnings("ignore:Images that cannot be read")
def test_a_sharded_image_set_is_the_same_data_and_gives_the_same_model(tmp_path, monkeypatch):
    folder = write_image_folder(tmp_path / "train", n_rows=45)
    (folder / "plain" / "broken.png").write_bytes(b"no image")
    options = {"roles": Roles(write_image_folder(tmp_path / "validation", n_rows=15, seed=1))}
    params = {"width": 8, "depth": 3, "epochs": 2}
    plain = prepare_images(folder, **options)
    expected = run_trial(plain, "treenet", params)
    answers = Predictor(saved_model(plain, expected)).predict_frame(folder)

    shard_everything(monkeypatch)
    data = prepare_images(folder, **options)
    assert is_sharded(data.dataset.examples.x)
    assert (data.warnings, data.samples) == (plain.warnings, plain.samples)
    for name, own in {"plain": plain, "sharded": data}.items():
        own.dataset.save(tmp_path / name)
    assert (tmp_path / "plain/x.npy").read_bytes() == (tmp_path / "sharded/x.npy").read_bytes()
    loaded = Dataset.load(tmp_path / "sharded")
    assert is_sharded(loaded.examples.x)
    assert (loaded.digest(), loaded.split_digest()) == (plain.dataset.digest(), plain.dataset.split_digest())
    result = run_trial(replace(data, dataset=loaded), "treenet", params)
    assert result.members[0].weights == expected.members[0].weights
    assert Predictor(saved_model(data, result)).predict_frame(folder).equals(answers)


def test_many_images_are_never_all_in_memory(tmp_path):
    folder = write_image_folder(tmp_path / "train", n_rows=300)
    tracemalloc.start()
    try:
        data = prepare_images(folder, side=448)
        data.dataset.save(tmp_path / "saved")
        Dataset.load(tmp_path / "saved").digest()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "saved/x.npy").stat().st_size / 2
