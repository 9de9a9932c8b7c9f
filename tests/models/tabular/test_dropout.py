import pytest
import torch

from treetune.models.tabular.dropout import QuickDropout


@pytest.mark.parametrize("p", [0.01, 0.25, 0.95])
def test_it_drops_its_share_of_every_unit_and_keeps_the_mean(p):
    dropped = QuickDropout(p)(torch.ones(40_001, 5))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([p] * 5, abs=0.008)


def test_units_that_share_a_draw_are_independent():
    correlations = QuickDropout(0.5)(torch.ones(20_000, 4)).T.corrcoef()
    torch.testing.assert_close(correlations, torch.eye(4), atol=0.03, rtol=0)


def test_each_stacked_model_has_its_own_draws_and_eval_mode_has_none():
    dropout = QuickDropout(0.5)
    x = torch.ones(2, 7, 9)
    first, second = torch.func.vmap(dropout, randomness="different")(x)
    assert not first.equal(second)
    assert dropout.eval()(x) is x
