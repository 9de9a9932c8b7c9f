"""Images whose class is the colour of one small spot, seen by a backbone whose cells are their own pixels."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support import run_trial, saved_model
from torch import nn

from treetune.inputs.dataset import Features
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.models import Predictor, loading
from treetune.models.registry import FAMILIES
from treetune.models.vision.pretrained import FeatureExtractor
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

SPOTS = {"red": (255, 0, 0), "orange": (255, 130, 0), "blue": (0, 0, 255), "<b>sky": (0, 160, 255)}
PARAMS = {"part_size": 0.125, "mirror": False, "candidates": 1500}


def spotted(colour, rng):
    """A grey body in the middle of a green ground, and the box of its spot."""
    image = np.full((64, 64, 3), (40, 120, 40), dtype=np.uint8)
    image[16:48, 16:48] = 200
    top, left = 8 * rng.integers(2, 6, size=2)
    image[top : top + 8, left : left + 8] = colour
    return (image + rng.integers(-9, 10, image.shape)).clip(0, 255).astype(np.uint8), (top, left, top + 8, left + 8)


class CellColours(FeatureExtractor):
    def __init__(self, *unused):
        nn.Module.__init__(self)
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, pixels):
        return F.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), 8).permute(0, 2, 3, 1) / 255


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    for label, colour in SPOTS.items():
        (tmp_path / "spots" / label).mkdir(parents=True)
        for number in range(24):
            Image.fromarray(spotted(colour, rng)[0]).save(tmp_path / "spots" / label / f"{number}.png")
    data = prepare_images(tmp_path / "spots", n_folds=1)
    features = Features(CellColours().extract(data.dataset.examples.x), np.zeros(1, np.uint8), 0)
    key = FAMILIES["parts"].configure(PARAMS).frozen.key
    return replace(data, dataset=replace(data.dataset, features={key: features}))


@pytest.fixture
def model(data, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "FeatureExtractor", CellColours)
    saved_model(data, run_trial(data, "parts", PARAMS)).write(tmp_path / "model")
    return Predictor.load(tmp_path / "model")


def test_the_key_joins_look_alikes_and_names_each_parts_class_and_file(model, tmp_path):
    explanation = model.explain()
    key = json.loads(json.dumps(as_json(explanation)))["key"]
    assert sorted(map(sorted, (lead["classes"] for lead in key[:2]))) == [["<b>sky", "blue"], ["orange", "red"]]
    for lead in key:
        for part in lead["prototypes"]:
            assert part["class"] in lead["classes"]
            top, left, bottom, right = part["box"]
            pixels = np.asarray(Image.open(tmp_path / "spots" / part["file"]))[top:bottom, left:right]
            assert pixels.mean((0, 1)) == pytest.approx(SPOTS[part["class"]], abs=6)
    assert "1a. Go to 2: " in as_text(explanation)
    page = as_html(explanation)
    assert page.count('class="couplet"') == 3
    assert "<b>sky" not in page


@pytest.mark.parametrize("label", SPOTS)
def test_a_spot_is_matched_with_a_spot_and_the_path_gives_the_answer(model, label):
    image, box = spotted(SPOTS[label], np.random.default_rng(5))
    steps = model.explain(image).steps
    assert steps[-1].figures["classes"] == [label] == list(model.predict(image, inference="greedy"))
    own = [part for step in steps for part in step.figures["prototypes"] if part["class"] == label]
    assert all(part["matches"] and part["match"] == box for part in own)


def test_the_cap_on_prototypes_leaves_each_fork_one(data):
    assert run_trial(data, "parts", PARAMS | {"prototypes": 2}).metrics["prototypes"] == 3
