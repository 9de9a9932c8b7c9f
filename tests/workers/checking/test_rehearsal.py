from simulated_gpu import SimulatedGPU

from treetune.models.training.device import Device
from treetune.models.training.devices.support import count_usable_gpus
from treetune.models.treenet.network import TreeNet
from treetune.search.cluster.rehearsals import worker_kinds
from treetune.workers import ray_internals
from treetune.workers.checking.gpu_census import take_gpu_census
from treetune.workers.checking.rehearsal import rehearse


def test_a_rehearsal_names_the_family_and_the_data_that_will_fail_and_no_others(monkeypatch):
    loss = TreeNet.loss

    def loss_without_a_compiler(network, batch):
        if network.task == "regression":
            raise RuntimeError("Failed to find C compiler")
        return loss(network, batch)

    monkeypatch.setattr(TreeNet, "loss", loss_without_a_compiler)
    rehearsal = rehearse()
    assert rehearsal.families == ["treenet", "dndt", "ant", "prototree"]
    assert rehearsal.faults == ["treenet will fail on a regression. RuntimeError: Failed to find C compiler"]


def test_a_gpu_that_ray_counts_and_torch_cannot_use_is_not_offered(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert take_gpu_census().warning is None
    monkeypatch.setattr(ray_internals, "count_gpus", lambda: 1)
    census = take_gpu_census()
    assert census.n_usable == 0
    assert "0 of this machine's 1 GPUs" in census.warning


def test_a_card_on_which_no_kernel_runs_is_the_cpu():
    with SimulatedGPU(total_memory=0).plugged_in():
        assert count_usable_gpus() == 0
        assert not Device.find().is_gpu
        assert "cannot compute on GPU 0" in rehearse(gpu=0).faults[0]


def test_four_trials_and_their_contexts_fit_a_small_card():
    with SimulatedGPU(total_memory=16 * 10**9).plugged_in():
        assert 4 * (Device.find(0.25).memory_bytes + 600 * 2**20) < 16 * 10**9


def test_one_worker_of_each_kind_is_asked_and_a_pool_with_none_is_woken():
    def node(name, resources, **labels):
        return {"NodeID": name, "Resources": resources, "Labels": labels}

    pools = {"treetune-pool.big.nodes": "2", "treetune-pool.big.gpus": "1", "treetune-pool.off.nodes": "0"}
    h100 = {"ray.io/accelerator-type": "H100"}
    nodes = [node("head", {}, **pools), node("a", {"CPU": 2}), node("b", {"CPU": 4})]
    kinds = worker_kinds([*nodes, node("c", {"CPU": 4, "GPU": 1}, **h100)])
    assert [(kind.name, *kind.selector.values(), kind.has_gpu, kind.is_live) for kind in kinds] == [
        ("cpu", "a", False, True),
        ("H100", "c", True, True),
        ("big", "big", True, False),
    ]
