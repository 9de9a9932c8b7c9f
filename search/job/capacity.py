"""How many trials of a job fit on a cluster's nodes, beside the jobs that are ahead of it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import InputKind
from treetune.search.job.spec import JobSpec

Lanes = Counter[float]
"""How many trials may run at once, by the share of a GPU that each takes. Every trial takes one core."""

_SMALL_MODELS_SHARE = 0.25  # a network for a table, or for small images, leaves most of a GPU idle
_SMALL_SIDE = 64
POOL_LABEL = "treetune-pool"
"""Among the labels of a worker that an autoscaler added: the name of its pool."""
# On the head of such a cluster: what each pool can grow to or, failing that, all workers together.
_POOL_SIZE = re.compile(rf"{POOL_LABEL}\.(.+)\.(nodes|cpus|gpus)")
_MAX_CPUS_LABEL = "treetune-max-cpus"
_MAX_GPUS_LABEL = "treetune-max-gpus"
_ROUNDING = 1e-9


@dataclass(frozen=True)
class NodeCapacity:
    """The cores and GPUs that one node offers to trials."""

    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Pool:
    """Like workers, of which an autoscaler keeps between none and `most_nodes`."""

    most_nodes: int
    node: NodeCapacity


@dataclass(frozen=True)
class Demand:
    """How much of a cluster a job can use. A cluster's queue stores it by these names.

    Args:
        most: The most trials at once, or None for as many as fit.
        gpus: The share of a GPU that a trial takes where there is one.
        needs_gpu: Whether no trial may run without that share.
        uses_spare_cores: Whether the cores of a GPU node that drive no GPU run trials of their own.
    """

    most: int | None
    gpus: float
    needs_gpu: bool = False
    uses_spare_cores: bool = True

    @staticmethod
    def of(spec: JobSpec, input_kind: InputKind, image_shape: tuple[int, int, int] | None = None) -> "Demand":
        """Work out the demand of a job with these settings, on a table or on images of that shape."""
        limits = [limit for limit in (spec.workers, spec.trials, spec.parallel_trials) if limit]
        most = min(limits, default=None)
        if spec.gpus_per_trial is None:
            is_small = input_kind == "table" or (image_shape is not None and max(image_shape[1:]) <= _SMALL_SIDE)
            return Demand(most, _SMALL_MODELS_SHARE if is_small else 1.0, uses_spare_cores=input_kind == "table")
        return Demand(most, spec.gpus_per_trial, needs_gpu=spec.gpus_per_trial > 0)


def pools_in(labels: Mapping[str, Any]) -> dict[str, Pool]:
    """Read, by name, the pools that a head's labels declare."""
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for label, value in labels.items():
        if found := _POOL_SIZE.fullmatch(label):
            if not str(value).isdecimal():
                raise InputError(f"The head's label {label} is {value!r}. Give the cluster a whole number there.")
            sizes[found[1]][found[2]] = int(value)
    return {
        name: Pool(size.get("nodes", 0), NodeCapacity(size.get("cpus", 0), size.get("gpus", 0)))
        for name, size in sizes.items()
    }


def reachable_nodes(described: Iterable[tuple[Mapping[str, float], Mapping[str, Any]]]) -> list[NodeCapacity]:
    """Return the capacity of each live node, and then of those that an autoscaler may add.

    Args:
        described: Each live node's resources and labels, as Ray gives them.
    """
    nodes = []
    pools: dict[str, Pool] = {}
    n_live: Counter[str] = Counter()
    max_cpus = 0
    max_gpus = 0
    for resources, labels in described:
        nodes.append(NodeCapacity(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))))
        pools |= pools_in(labels)
        n_live[labels.get(POOL_LABEL, "")] += 1
        max_cpus = max(max_cpus, int(labels.get(_MAX_CPUS_LABEL, 0)))
        max_gpus = max(max_gpus, int(labels.get(_MAX_GPUS_LABEL, 0)))
    for name, pool in pools.items():
        nodes += [pool.node] * (pool.most_nodes - n_live[name])
    more_cpus = max(max_cpus - sum(node.cpus for node in nodes), 0)
    more_gpus = max(max_gpus - sum(node.gpus for node in nodes), 0)
    return [*nodes, NodeCapacity(more_cpus, more_gpus)]


def check_satisfiable(nodes: Sequence[NodeCapacity], spec: JobSpec) -> None:
    """Refuse a job that would wait for ever.

    Raises:
        InputError: No node could ever run one of its trials.
    """
    if not any(node.cpus for node in nodes):
        raise InputError("The cluster has no cores for trials. Add a worker with 'treetune cluster join'.")
    if spec.gpus_per_trial and not any(node.cpus and node.gpus for node in nodes):
        raise InputError(
            f"--gpus-per-trial is {spec.gpus_per_trial:g}, but no worker has a GPU. Add one, or drop the flag."
        )


def allocate(nodes: Sequence[NodeCapacity], demands: Sequence[Demand]) -> Lanes:
    """Return the lanes of the last demand, after each earlier one has taken all that it can use."""
    free_nodes = [_FreeNode(node) for node in nodes]
    lanes: Lanes = Counter()
    for demand in demands:
        lanes = _take_lanes(free_nodes, demand)
    return lanes


class _FreeNode:
    """What is left of a node."""

    def __init__(self, node: NodeCapacity) -> None:
        self.cores = node.cpus
        self.gpu_shares = [1.0] * node.gpus

    def take_gpu_lanes(self, share: float, most: int) -> int:
        """Take up to `most` lanes of one core and `share` of one GPU, and return how many."""
        taken = 0
        for gpu, free_share in enumerate(self.gpu_shares):
            n_fitting = math.floor(free_share / share + _ROUNDING)
            n_lanes = self.take_cores(min(n_fitting, most - taken))
            self.gpu_shares[gpu] -= n_lanes * share
            taken += n_lanes
        return taken

    def take_cores(self, most: int) -> int:
        """Take up to `most` cores, and return how many."""
        taken = min(self.cores, most)
        self.cores -= taken
        return taken


def _take_lanes(nodes: list[_FreeNode], demand: Demand) -> Lanes:
    """Take all that `demand` can use from `nodes`, their GPUs first."""
    lanes: Lanes = Counter()
    wanted = sum(node.cores for node in nodes) if demand.most is None else demand.most
    if demand.gpus:
        for node in nodes:
            lanes[demand.gpus] += node.take_gpu_lanes(demand.gpus, wanted - lanes.total())
    if not demand.needs_gpu:
        for node in nodes:
            if demand.uses_spare_cores or not node.gpu_shares:
                lanes[0.0] += node.take_cores(wanted - lanes.total())
    return +lanes  # without the shares that got none
