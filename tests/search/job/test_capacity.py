import pytest

from treetune.inputs.errors import InputError
from treetune.search.job.capacity import Demand, NodeCapacity, allocate, check_satisfiable, reachable_nodes
from treetune.search.job.spec import make_spec

MIXED = [NodeCapacity(8, 2), NodeCapacity(4)]


def demand(kind="table", **settings):
    return Demand.of(make_spec(settings), kind)


@pytest.mark.parametrize(
    ("wanted", "lanes"),
    [
        (demand(), {0.25: 8, 0.0: 4}),
        (demand("image"), {1.0: 2, 0.0: 4}),
        (demand(gpus_per_trial=0.5), {0.5: 4}),
        (demand(gpus_per_trial=0.4), {0.4: 4}),  # a share is never split over two GPUs
        (demand(gpus_per_trial=0.1), {0.1: 8}),  # each trial also needs a core
        (demand("image", gpus_per_trial=0), {0.0: 12}),
        (demand("image", workers=3), {1.0: 2, 0.0: 1}),
        (demand(trials=1), {0.25: 1}),
    ],
)
def test_lanes_on_a_mixed_cluster(wanted, lanes):
    assert allocate(MIXED, [wanted]) == lanes


def test_a_job_gets_what_those_before_it_leave():
    assert allocate(MIXED, [demand(), demand()]) == {}
    assert allocate(MIXED, [demand(gpus_per_trial=1), demand(gpus_per_trial=0.5)]) == {}
    assert allocate(MIXED, [demand(gpus_per_trial=1), demand()]) == {0.0: 10}


def test_gpus_that_an_autoscaler_can_add_are_worth_waiting_for():
    spec = make_spec({"gpus_per_trial": 1})
    with pytest.raises(InputError, match="no worker has a GPU"):
        check_satisfiable(reachable_nodes([({"CPU": 4}, {})]), spec)
    with pytest.raises(InputError, match="no cores"):
        check_satisfiable(reachable_nodes([({}, {})]), spec)
    nodes = reachable_nodes([({}, {"treetune-max-cpus": "16", "treetune-max-gpus": "4"}), ({"CPU": 4, "GPU": 1}, {})])
    check_satisfiable(nodes, spec)
    assert allocate(nodes, [Demand.of(spec, "image")]) == {1.0: 4}


def test_each_pool_grows_by_whole_nodes_of_its_own_size():
    sizes = {"cpu.nodes": "2", "cpu.cpus": "8", "gpu.nodes": "3", "gpu.cpus": "4", "gpu.gpus": "1"}
    head = {}, {f"treetune-pool.{name}": size for name, size in sizes.items()}
    nodes = reachable_nodes([head, ({"CPU": 4, "GPU": 1}, {"treetune-pool": "gpu"})])
    assert allocate(nodes, [demand("image")]) == {1.0: 3, 0.0: 16}
    with pytest.raises(InputError, match=r"treetune-pool\.cpu\.cpus is '500m'"):
        reachable_nodes([({}, {"treetune-pool.cpu.cpus": "500m"})])


def test_small_images_share_a_gpu_and_photos_do_not():
    shares = [Demand.of(make_spec({}), "image", (3, side, side)).gpus for side in (32, 224)]
    assert shares == [0.25, 1.0]
