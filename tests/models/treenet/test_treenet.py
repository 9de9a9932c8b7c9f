import numpy as np
import pandas as pd
import pytest
import torch
from support import prepared, run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models import TreeNet
from treetune.models.training.neural_tree import count_parameters, row_losses
from treetune.models.treenet import losses
from treetune.models.treenet.layers import HeadwiseLinear, copy_first_head
from treetune.models.treenet.learner import draw_bags
from treetune.models.treenet.network import Objective

TASK = "classification"
OUTPUTS = torch.tensor([[[2.0, 0, 0]], [[0, 1.0, 0]]])
Y = torch.tensor([0])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (row_losses(OUTPUTS, Y, TASK), [0.239545, 1.551445]),
        (losses.divergence_from_uniform(OUTPUTS), [0.474266, 0.119499]),
        (losses.independent(OUTPUTS, Y, TASK), [1.790989]),
        (losses.score_averaged(OUTPUTS, Y, TASK), [0.680270]),
        (losses.probability_averaged(OUTPUTS, Y), [0.694220]),
        (losses.mcl(OUTPUTS, Y, TASK, k=1), [0.239545]),
        (losses.cmcl(OUTPUTS, Y, k=1, beta=0.75), [0.329169]),
    ],
)
def test_losses_match_the_formulas(value, expected):
    assert value.flatten().tolist() == pytest.approx(expected, abs=1e-6)


def test_when_every_head_wins_the_loss_is_the_independent_one():
    outputs = torch.randn(4, 9, 3)
    y = torch.randint(3, (9,))
    torch.testing.assert_close(losses.mcl(outputs, y, TASK, k=4), losses.independent(outputs, y, TASK))
    torch.testing.assert_close(losses.cmcl(outputs, y, k=4, beta=0.75), losses.independent(outputs, y, TASK))


def test_only_the_winner_gets_a_gradient():
    outputs = OUTPUTS.clone().requires_grad_()
    losses.mcl(outputs, Y, TASK, k=1).backward()
    assert (outputs.grad.abs().sum((1, 2)) > 0).tolist() == [True, False]


def test_mcl_warms_up_on_the_independent_loss():
    network = TreeNet.dense(3, 2, objective=Objective("mcl", k=1, warm_up=0.5))
    x = torch.randn(8, 3)
    y = torch.randint(2, (8,))
    network.set_progress(0.4)
    torch.testing.assert_close(network.loss((x, y)), losses.independent(network.head_outputs(x), y, TASK).mean())
    network.set_progress(0.6)
    torch.testing.assert_close(network.loss((x, y)), losses.mcl(network.head_outputs(x), y, TASK, 1).mean())


@pytest.mark.parametrize(("share_depth", "trunk", "head"), [(0, 0, 16 + 20 + 10), (1, 16, 20 + 10), (2, 36, 10)])
def test_share_depth_runs_from_none_to_all(share_depth, trunk, head):
    network = TreeNet.dense(3, 2, n_heads=5, depth=2, share_depth=share_depth, width=4)
    assert count_parameters(network) == trunk + 5 * head
    torch.testing.assert_close(network(torch.randn(6, 3)).exp().sum(1), torch.ones(6))


def test_bagging_starts_heads_alike_and_gives_each_its_own_rows():
    network = TreeNet.dense(3, 2, share_depth=0)
    copy_first_head(network.heads)
    outputs = network.head_outputs(torch.randn(4, 3))
    torch.testing.assert_close(outputs[0], outputs[-1])
    bags = draw_bags(5000, 4)
    assert bags.sum(0).tolist() == [5000] * 4
    assert (bags > 0).float().mean() == pytest.approx(0.632, abs=0.01)


def test_specialists_raise_oracle_accuracy_and_lower_the_mean():
    data = prepared("multiclass", n_rows=800)
    params = {"width": 16, "depth": 1, "heads": 3, "epochs": 20}
    params["batch_size"] = 32
    specialists = run_trial(data, "treenet", params | {"loss": "mcl", "k": 1, "warm_up": 0.0}).scores
    generalists = run_trial(data, "treenet", params).scores
    assert specialists["oracle_accuracy"] > generalists["oracle_accuracy"] >= generalists["accuracy"]
    assert specialists["log_loss"] > generalists["log_loss"]


def test_exact_values_learn_a_code_that_is_written_as_a_number():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 60, 1500)
    y = rng.normal(size=60)[codes] + rng.normal(0, 0.05, 1500)
    data = prepare_table(pd.DataFrame({"code": codes, "y": y}), ["y"], n_folds=1)
    pins = {"embedding": "none", "epochs": 10, "width": 32, "batch_size": 64, "learning_rate": 0.01}
    plain, exact = (run_trial(data, "treenet", pins | {"exact_values": on}).scores["rmse"] for on in (False, True))
    assert exact < plain / 3


@pytest.mark.parametrize("input_shape", [(6, 5), (1, 6, 5), (3, 6, 5)])
def test_a_thin_layer_gives_the_same_outputs_in_training(input_shape):
    layer = HeadwiseLinear(3, 5, 2)
    x = torch.randn(input_shape)
    torch.testing.assert_close(layer.train()(x), layer.eval()(x))
