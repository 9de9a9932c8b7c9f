import numpy as np
import pytest
import torch
from support import prepared, run_trial, saved_model

from treetune.models import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.training.matrices.muon import orthogonalised
from treetune.models.vision.scratch_networks import Whitening


def test_whitening_gives_uncorrelated_components_of_variance_one():
    images = torch.randn(64, 3, 32, 32).cumsum(2).cumsum(3) / 10
    layer = Whitening((3, 32, 32))
    layer.fit(images)
    components = torch.conv2d(images, layer.kernels[:16], stride=2, padding=1).movedim(1, 0).flatten(1)
    torch.testing.assert_close(components @ components.T / components.shape[1], torch.eye(16), atol=0.1, rtol=0)


@pytest.mark.parametrize("shape", [(4, 30), (30, 4)])
def test_muons_step_evens_out_the_singular_values_and_keeps_their_vectors(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    step = orthogonalised(left @ torch.tensor([100.0, 30, 10, 5]).diag() @ right)
    in_the_basis = left.T @ step @ right.T
    assert ((in_the_basis.diag() - 1).abs() < 0.35).all()
    torch.testing.assert_close(in_the_basis, in_the_basis.diag().diag(), atol=1e-3, rtol=0)


def test_mirrored_answers_are_the_same_for_an_image_and_its_mirror():
    data = prepared("images")
    params = {"backbone": "whitened", "width": 8, "depth": 2, "optimizer": "muon", "epochs": 2, "mirror_answers": True}
    result = run_trial(data, "treenet", params)
    model = Predictor(saved_model(data, result))
    x = data.dataset.examples.x[:9]
    np.testing.assert_allclose(model.predict_encoded(x), model.predict_encoded(x[:, :, ::-1].copy()), rtol=1e-5)
    family = FAMILIES["treenet"]
    assert family.least_parameters(family.configure(params), data.dataset.problem) == result.fold_sizes[0][0]
