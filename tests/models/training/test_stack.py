import copy

import pytest
import torch

from treetune.models import TreeNet
from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import DivergedError, Run, train
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.training.stacked.stack import CannotStackError, train_stacked


def examples(n_rows=96):
    x = torch.randn(n_rows, 12, dtype=torch.float64)
    return Rows.of(x, (x[:, 0] * x[:, 1] > 0).long())


def network(width=12):
    return TreeNet.dense(12, 2, n_heads=2, depth=2, width=width).double()


def check_agreement(config, patience=None):
    """Return how often each of three modules was validated."""
    stacked = [network() for _ in range(3)]
    separate = copy.deepcopy(stacked)
    data = [TrainingData(examples(), examples()) for _ in stacked]
    curves = [[] for _ in stacked]
    with torch.random.fork_rng():
        runs = [Run(*own, curve.append, patience) for *own, curve in zip(stacked, data, curves, strict=True)]
    losses = [train(*own, config, Deadline(), patience=patience) for own in zip(separate, data, strict=True)]
    assert train_stacked(runs, config, Deadline()) == pytest.approx(losses, rel=1e-5)
    for ours, theirs in zip(stacked, separate, strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)
    return [len(curve) for curve in curves]


def test_soap_agrees_where_its_bases_are_well_defined():
    """The eigenvectors of a covariance of low rank are decided by rounding, so these matrices are square."""
    check_agreement(TrainingConfig(epochs=15, batch_size=32, optimizer="soap", learning_rate=0.01))


def test_each_module_runs_out_of_patience_by_itself():
    n_validations = check_agreement(TrainingConfig(epochs=60, batch_size=48, learning_rate=0.01), patience=2)
    assert len(set(n_validations)) > 1


def test_a_module_that_diverges_leaves_the_others_finite():
    broken = Rows.of(torch.full((96, 12), torch.nan, dtype=torch.float64), torch.zeros(96, dtype=torch.long))
    runs = [Run(network(), TrainingData(rows, examples())) for rows in (broken, examples())]
    with pytest.raises(DivergedError):
        train_stacked(runs, TrainingConfig(epochs=3, optimizer="soap"), Deadline())
    assert all(parameter.isfinite().all() for parameter in runs[1].module.parameters())


def test_modules_of_different_shapes_are_refused():
    runs = [Run(network(width), TrainingData(examples(), examples())) for width in (4, 5)]
    with pytest.raises(CannotStackError):
        train_stacked(runs, TrainingConfig(), Deadline())
