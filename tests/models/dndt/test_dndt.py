import pytest
import torch
from support import prepared, run_trial
from torch import nn

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Feature, Problem
from treetune.models import DNDT, SoftBinning
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.family import DNDTFamily
from treetune.models.dndt.trees import JointForest, VotingForest
from treetune.models.dndt.usage import column_usage
from treetune.models.training.rows import Rows


@pytest.mark.parametrize(
    ("temperature", "expected"), [(1.0, [0.312954, 0.370946, 0.316100]), (0.1, [0.131941, 0.722241, 0.145818])]
)
@pytest.mark.parametrize("cuts", [[0.33, 0.66], [0.66, 0.33]])
def test_soft_binning_matches_the_formula_in_any_order_of_cuts(temperature, expected, cuts):
    binning = SoftBinning([2], temperature)
    binning.cuts.data = torch.tensor([cuts])
    assert binning(torch.tensor([[0.5]]))[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_first_feature_varies_slowest():
    assert SoftBinning([1, 1], 0.01)(torch.tensor([[0.1, 0.9]])).argmax() == 1


@pytest.mark.parametrize("batch_size", [1, 7])
def test_leaf_memberships_sum_to_one_with_uneven_cuts(batch_size):
    leaves = SoftBinning([1, 3, 0, 2])(torch.rand(batch_size, 4))
    assert leaves.shape == (batch_size, 2 * 4 * 3)
    torch.testing.assert_close(leaves.sum(1), torch.ones(batch_size))


@pytest.mark.parametrize("n_cuts", [[2], [1, 3], [1, 3, 2]])
def test_contracting_by_halves_equals_the_whole_product(n_cuts):
    tree = DNDT(n_cuts, 3)
    x = torch.rand(5, len(n_cuts))
    nn.init.normal_(tree.weight)
    torch.testing.assert_close(tree(x), tree.binning(x) @ tree.weight[0])


def test_annealing_leads_to_the_hard_tree():
    tree = DNDT([2, 0, 1], 3, temperature=1.0, final_temperature=1e-5)
    x = torch.rand(50, 3)
    nn.init.normal_(tree.weight)
    assert not torch.allclose(tree(x), tree(x, hard=True), atol=0.01)
    tree.set_progress(1.0)
    torch.testing.assert_close(tree(x), tree(x, hard=True))


def test_gumbel_bins_are_one_hot_and_still_train_the_cuts():
    binning = SoftBinning([2, 1], gumbel=True)
    leaves = binning(torch.rand(30, 2))
    torch.testing.assert_close(leaves.amax(1), torch.ones(30))
    (leaves * torch.arange(6)).sum().backward()
    assert (binning.cuts.grad != 0).all()


def test_the_layer_trains_inside_another_network():
    network = nn.Sequential(nn.Linear(5, 2), nn.Sigmoid(), SoftBinning([1, 2]), nn.Linear(6, 1))
    network(torch.randn(8, 5)).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())


def test_the_majority_outvotes_one_sure_tree():
    forest = VotingForest(torch.zeros(3, 1, dtype=torch.long), SoftBinning([1], n_trees=3), 2)
    forest.weight.data = torch.tensor([[0.1, 0.0], [0.1, 0.0], [0.0, 50.0]])[:, None].expand(3, 2, 2).clone()
    assert forest(torch.rand(1, 1)).argmax() == 0


def test_a_joint_forest_sums_its_trees():
    forest = JointForest(torch.randint(5, (4, 2)), SoftBinning([1, 1], n_trees=4), 3)
    x = torch.rand(6, 5)
    torch.testing.assert_close(forest(x), forest.tree_scores(x).sum(0) / 2)


def test_a_cut_outside_the_data_is_inactive_and_its_column_unimportant():
    tree = DNDT([1, 0, 1], 2)
    tree.binning.cuts.data = torch.tensor([[0.5, 7.0]])
    usage = column_usage(tree, Rows.of(torch.rand(100, 3)), 3)
    assert [(u.cuts, u.active_cuts, u.importance) for u in usage] == [(1, 1, 1.0), (0, 0, 0.0), (1, 0, 0.0)]


def test_too_many_leaves_are_turned_down_before_allocating():
    problem = Problem("classification", ("a", "b"), 100, tuple(Feature(str(n)) for n in range(60)))
    config = DNDTConfig(mode="tree", cuts={feature.name: 3 for feature in problem.features})
    with pytest.raises(InputError, match=r"leaves.*fit in memory"):
        DNDTFamily().check(config, problem, None)
    with pytest.raises(ValueError, match="do not fit in memory"):
        DNDT([3] * 60, 2)


def test_a_trial_reports_cuts_and_importance_by_column():
    params = {"mode": "tree", "cuts.age": 3, "cuts.plan": 1, "epochs": 40, "learning_rate": 0.1}
    result = run_trial(prepared(), "dndt", params)
    rows = result.artifacts["importance.json"]
    assert {row["column"]: row["cuts"] for row in rows} == {"age": 3, "plan": 1, "income": 0, "city": 0}
    assert rows[0]["column"] == "age"
    assert result.metrics["active_cuts"] == sum(row["active_cuts"] for row in rows)
    assert result.metrics["val_hard_accuracy"] > 0.75
    assert result.fold_sizes == ((4 + 8 * 2, 8),)
