import copy

import pytest
import torch
from torch import nn

from treetune.models import TreeNet
from treetune.models.settings.config import TrainingConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import DivergedError, Run, evaluate, train
from treetune.models.training.optimizer import Optimizer
from treetune.models.training.rows import Rows, TrainingData


def noise(n_rows=64):
    return Rows.of(torch.randn(n_rows, 8), torch.randint(2, (n_rows,)))


def test_the_best_epoch_is_restored():
    network = TreeNet.dense(8, 2)
    data = TrainingData(noise(), noise())
    seen = []
    best = train(network, data, TrainingConfig(epochs=40, learning_rate=0.02), Deadline(), observe=seen.append)
    assert best == min(checkpoint.val_loss for checkpoint in seen) < seen[-1].val_loss
    assert evaluate(network, data.validation) == pytest.approx(best)


def test_a_run_past_its_deadline_ends_annealed_after_one_step():
    seen = []
    config = TrainingConfig(epochs=10**9)
    train(TreeNet.dense(8, 2), TrainingData(noise(), noise()), config, Deadline(0), observe=seen.append)
    assert [checkpoint.progress for checkpoint in seen] == [1.0]


def test_patience_counts_epochs_since_the_best():
    seen = []
    config = TrainingConfig(epochs=500, learning_rate=0.02, decay="constant")
    best = train(
        TreeNet.dense(8, 2), TrainingData(noise(), noise()), config, Deadline(), patience=3, observe=seen.append
    )
    assert seen[-4].val_loss == best


def test_divergence_is_an_error():
    broken = Rows.of(torch.full((8, 8), torch.nan), torch.zeros(8, dtype=torch.long))
    with pytest.raises(DivergedError):
        train(TreeNet.dense(8, 2), TrainingData(broken, broken), TrainingConfig(epochs=2), Deadline())


def test_the_optimizer_steps_as_torchs_own():
    ours, theirs = (TreeNet.dense(8, 2, width=4) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    weights = [p for name, p in theirs.named_parameters() if name.endswith("weight")]
    biases = [p for name, p in theirs.named_parameters() if name.endswith("bias")]
    groups = [{"params": weights, "weight_decay": 0.5}, {"params": biases, "weight_decay": 0.0}]
    reference = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99))
    optimizer = Optimizer(ours, 0.5)
    for batch in [noise().fetch(torch.arange(64)) for _ in range(3)]:
        ours.loss(batch).backward()
        optimizer.step(0.01)
        reference.zero_grad()
        theirs.loss(batch).backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(("max_bytes", "computes_again"), [(10**6, False), (100, True)])
def test_rows_are_cached_only_under_the_cap(max_bytes, computes_again):
    calls = []
    layer = nn.Linear(8, 3)
    rows = noise()
    layer.register_forward_hook(lambda *_: calls.append(1))
    mapped = rows.map(lambda batch: (layer(batch[0]), batch[1]))
    cached = mapped.cached(max_bytes)
    index = torch.tensor([5, 2])
    calls.clear()
    batch = cached.fetch(index)
    assert bool(calls) == computes_again
    torch.testing.assert_close(batch, mapped.fetch(index))


def test_an_epoch_has_every_row_in_batches_of_one_size():
    batches = Run(TreeNet.dense(8, 2), TrainingData(noise(10), noise())).batches(steps_per_epoch=3, batch_size=4)
    first, second = (torch.stack([next(batches) for _ in range(3)]) for _ in range(2))
    assert first.unique().tolist() == second.unique().tolist() == list(range(10))
    assert not first.equal(second)


def test_a_parameter_counts_only_the_steps_in_which_it_has_a_gradient():
    ours = TreeNet.dense(8, 2, width=4)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours, 0.0)
    reference = torch.optim.AdamW(theirs.parameters(), lr=0.01, betas=(0.9, 0.99), weight_decay=0.0)
    for step in range(4):
        batch = noise().fetch(torch.arange(64))
        reference.zero_grad()
        for network in (ours, theirs):
            network.trunk.requires_grad_(step >= 2)
            network.loss(batch).backward()
        optimizer.step(0.01)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
