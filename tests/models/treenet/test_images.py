from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared, run_trial, saved_model, stripes, tiny_backbone

from treetune.inputs.dataset import Features
from treetune.inputs.problem import Problem
from treetune.models import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.training.neural_tree import count_parameters
from treetune.models.treenet.heads.wins import dead_heads
from treetune.models.vision.pretrained import FeatureExtractor, fetch_weights, tuned_stages

FAMILY = FAMILIES["treenet"]
SMALL = {"width": 4, "depth": 2, "heads": 3, "epochs": 6, "batch_size": 32}


@pytest.mark.parametrize(
    ("heads", "share_depth", "size"), [(1, 0, 145_578), (4, 0, 582_312), (4, 1, 575_016), (4, 2, 498_120)]
)
def test_cifar10_quick_has_the_published_sizes(heads, share_depth, size):
    config = FAMILY.configure({**FAMILY.presets["cifar10-quick"], "heads": heads, "share_depth": share_depth})
    problem = Problem("classification", tuple("0123456789"), 1, (), (3, 32, 32))
    assert count_parameters(FAMILY.learner(config, problem).build({"input_shape": (3, 32, 32)})) == size


@pytest.mark.parametrize("start", ["warm_up", "trained"])
def test_specialists_report_their_wins_and_each_heads_answer(start):
    data = prepared("images")
    result = run_trial(data, "treenet", SMALL | {"loss": "mcl", "start": start})
    heads = result.artifacts["heads.json"]
    assert sum(head["win_share"] for head in heads) == pytest.approx(1)
    assert sum(head["wins"]["down"] for head in heads) == 5
    model = Predictor(saved_model(data, result))
    x, _ = stripes(4, seed=3)
    assert model.predict_heads(x).columns[-3:].tolist() == ["head_0", "head_1", "head_2"]
    assert len(model.explain().root.edges) == 3
    responses = [step.pictures[0].image for step in model.explain(x).steps]
    assert (len(responses), responses[0].shape) == (3, (16, 16, 3))
    assert (responses[0] != responses[1]).any()


def test_a_head_that_hardly_wins_is_dead():
    assert dead_heads([[50, 10], [1, 0], [9, 30]]) == [False, True, False]


@pytest.mark.parametrize("n_tuned", [1, 3, 5])
def test_a_backbone_cut_at_any_stage_joins_up_to_the_whole(n_tuned, tmp_path):
    whole = FAMILY.configure(tiny_backbone(tmp_path)).frozen
    cut = replace(whole, tuned_stages=n_tuned)
    weights = fetch_weights(whole)
    pixels = torch.tensor(stripes(2)[0])
    joined = tuned_stages(cut, weights).eval()(FeatureExtractor(cut, weights)(pixels).permute(0, 3, 1, 2))
    torch.testing.assert_close(joined.permute(0, 2, 3, 1), FeatureExtractor(whole, weights)(pixels))


@pytest.mark.parametrize("family", ["treenet", "prototree"])
def test_a_model_with_a_tuned_stage_predicts_from_its_own_folder_alone(family, tmp_path):
    params = tiny_backbone(tmp_path) | {"tuned_stages": 1, "epochs": 2, "depth": 2}
    data = prepared("images", n_rows=48)
    backbone = FAMILIES[family].configure(params).frozen
    images = data.dataset.examples.x
    weights = fetch_weights(backbone)
    x = FeatureExtractor(backbone, weights).extract(np.concatenate([images, images[:, :, ::-1]]))
    features = {backbone.key: Features(x, np.frombuffer(weights, np.uint8), 0)}
    data = replace(data, dataset=replace(data.dataset, features=features))
    result = run_trial(data, family, params)
    saved_model(data, result).write(tmp_path / "model")
    (tmp_path / "tiny.safetensors").unlink()
    validation = data.dataset.validation_rows(0)
    predicted = Predictor.load(tmp_path / "model").predict_proba(images[validation])
    np.testing.assert_allclose(predicted, result.predictions, atol=1e-3)
    assert not set(data.dataset.seen_through(backbone.key).training_rows(0) % 48) & set(validation)
