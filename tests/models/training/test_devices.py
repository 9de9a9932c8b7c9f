"""The `meta` device has no values, so a step that passes on it never asks the host to wait for one."""

import random

import pytest
import torch
from simulated_gpu import SimulatedGPU
from support import prepared, run_trial

from treetune.models import TreeNet
from treetune.models.loading import load_member
from treetune.models.registry import FAMILIES, public_families
from treetune.models.training.device import Device, is_out_of_memory
from treetune.models.training.loop import compute_gradients
from treetune.models.training.rows import Rows
from treetune.search.job.spec import JobSpec
from treetune.search.planning.plan import make_plan

META = torch.device("meta")
CASES = [
    (name, kind)
    for kind in ("multiclass", "several", "images")
    for name, family in public_families().items()
    if family.supports(prepared(kind, n_rows=60).dataset.problem)
]
QUICK = {"ant": {"growth_epochs": 1, "max_levels": 1, "min_gain": 0.0}}


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_forward_and_backward_run_on_the_meta_device(family, kind):
    data = prepared(kind, n_rows=60)
    problem = data.dataset.problem
    plan = make_plan(JobSpec(families=[family]), problem).families[family]
    params = plan.any_feasible(random.Random(kind)) | {"epochs": 1} | QUICK.get(family, {})
    model = load_member(run_trial(data, family, params).members[0], problem)
    model.scaling.fit(data.dataset, 0)  # what encodes its training rows is not saved
    rows = model.scaling.training_data(data.dataset, 0).train.to(Device(META))
    tree = model.tree.to(META).train()

    tree.set_progress(0.5)
    assert compute_gradients(tree, rows, torch.arange(8)).is_meta
    assert all(parameter.grad.is_meta for parameter in tree.parameters())
    assert tree.eval()(rows.fetch(torch.arange(8))[0]).shape == (8, problem.n_outputs)


def test_a_batch_in_parts_has_the_gradients_of_the_whole():
    network = TreeNet.dense(8, 2, width=4)
    rows = Rows.of(torch.randn(31, 8), torch.randint(2, (31,)))
    gradients = []
    for halvings in (0, 2):
        rows.device.halvings = halvings
        loss = compute_gradients(network, rows, torch.arange(31))
        gradients.append([loss, *(parameter.grad.clone() for parameter in network.parameters())])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["binary", "images"])
@pytest.mark.parametrize(("total_memory", "stays"), [(10**9, True), (20_000, False)])
def test_data_stays_on_the_gpu_only_where_it_fits(kind, total_memory, stays, monkeypatch):
    monkeypatch.setattr("treetune.models.training.device._CONTEXT_BYTES", 0)  # it would fill so small a GPU
    dataset = prepared(kind).dataset
    scaling = FAMILIES["treenet"].learner(FAMILIES["treenet"].configure({}), dataset.problem).scaling()
    scaling.fit(dataset, 0)
    index = torch.tensor([3])
    expected = scaling.training_data(dataset, 0).train.fetch(index)
    with SimulatedGPU(total_memory).plugged_in() as gpu:
        data = scaling.training_data(dataset, 0, Device.find())
        assert (gpu.allocated >= dataset.examples.x.nbytes) == stays
        batch = data.train.fetch(index)
        assert all(map(gpu.holds, batch))
    torch.testing.assert_close(batch, expected)


def test_the_cpus_allocator_is_understood_too():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value)
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))
