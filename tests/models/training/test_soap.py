import pytest
import torch
from torch import nn

from treetune.models.training.matrices.soap import BETAS, Soap, suits_soap


def descend(loss, parameter, step, n_steps=300):
    for number in range(n_steps):
        loss(parameter).backward()
        step(0.1 * (1 - number / n_steps))
    return loss(parameter).item()


def test_it_gets_much_further_than_adam_when_the_inputs_are_correlated():
    rotation = torch.linalg.qr(torch.randn(24, 24)).Q
    x = torch.randn(500, 24) * torch.logspace(0, -3, 24) @ rotation
    wanted = torch.randn(24, 16)

    def loss(weight):
        return (x @ (weight - wanted)).square().mean()

    ours, theirs = (nn.Parameter(torch.zeros(24, 16)) for _ in range(2))
    soap = Soap(ours)
    adam = torch.optim.Adam([theirs], betas=BETAS)

    def adam_step(rate):
        adam.param_groups[0]["lr"] = rate
        adam.step()
        adam.zero_grad()

    assert descend(loss, ours, lambda rate: soap.step(rate, 0.0)) < descend(loss, theirs, adam_step) / 10


def test_a_matrix_too_large_to_rotate_gets_adamw():
    ours = nn.Parameter(torch.randn(513, 513))
    theirs = nn.Parameter(ours.detach().clone())
    soap = Soap(ours)
    adam = torch.optim.AdamW([theirs], lr=0.01, betas=BETAS, weight_decay=0.5, eps=1e-9)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(513, 513).sign()
        soap.step(0.01, 0.5)
        adam.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("scale", [0.0, 1e-25, 1e12])
def test_gradients_of_any_size_or_rank_leave_it_finite(scale):
    weight = nn.Parameter(torch.ones(2, 12, 16))
    soap = Soap(weight)
    for _ in range(45):
        weight.grad = scale * torch.randn(2, 12, 1) * torch.randn(2, 1, 16)
        soap.step(0.01, 0.0)
    assert weight.isfinite().all()
    assert bool((weight == 1).all()) == (scale < 1)


def test_it_leaves_vectors_thin_matrices_and_kernels_to_adam():
    shapes = [(64,), (64, 2), (16, 16, 3, 3), (64, 12), (4, 64, 64)]
    assert [suits_soap(torch.empty(shape)) for shape in shapes] == [False, False, False, True, True]
