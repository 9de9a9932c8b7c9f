"""How many trials of a job fit on a cluster's nodes, beside the jobs that are ahead of it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import InputKind
from treetune.search.job.spec import JobSpec

Lanes = Counter[float]
"""How many trials may run at once, by the share of a GPU that each takes. Every trial takes one core."""

# A network for a table leaves most of a GPU idle.
_DEFAULT_SHARES: dict[InputKind, float] = {"table": 0.25, "image": 1.0}
SCALE_LABELS = ("treetune-max-cpus", "treetune-max-gpus")
"""On the head of a cluster with an autoscaler: what its workers can grow to."""


@dataclass(frozen=True)
class NodeCapacity:
    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Demand:
    most: int | None
    gpus: float
    needs_gpu: bool = False
    uses_spare_cores: bool = True
    """Whether the cores of a GPU node that drive no GPU run trials of their own."""

    @staticmethod
    def of(spec: JobSpec, input_kind: InputKind) -> "Demand":
        most = min(filter(None, (spec.workers, spec.trials, spec.parallel_trials)), default=None)
        if spec.gpus_per_trial is None:
            return Demand(most, _DEFAULT_SHARES[input_kind], uses_spare_cores=input_kind == "table")
        return Demand(most, spec.gpus_per_trial, needs_gpu=spec.gpus_per_trial > 0)


def node_from(resources: Mapping[str, float]) -> NodeCapacity:
    return NodeCapacity(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def reachable_nodes(described: Iterable[tuple[Mapping[str, float], Mapping[str, Any]]]) -> list[NodeCapacity]:
    """From each live node's resources and labels: those nodes, and what an autoscaler may add to them."""
    nodes, limits = [], [0, 0]
    for resources, labels in described:
        nodes.append(node_from(resources))
        limits = [max(limit, int(labels.get(label, 0))) for limit, label in zip(limits, SCALE_LABELS, strict=True)]
    more = NodeCapacity(max(limits[0] - sum(n.cpus for n in nodes), 0), max(limits[1] - sum(n.gpus for n in nodes), 0))
    return [*nodes, more]


def check_satisfiable(nodes: Sequence[NodeCapacity], spec: JobSpec) -> None:
    """Refuse a job that would wait for ever."""
    if not any(node.cpus for node in nodes):
        raise InputError("The cluster has no cores for trials. Add a worker with 'treetune cluster join'.")
    if spec.gpus_per_trial and not any(node.cpus and node.gpus for node in nodes):
        raise InputError(
            f"--gpus-per-trial is {spec.gpus_per_trial:g}, but no worker has a GPU. Add one, or drop the flag."
        )


def allocate(nodes: Sequence[NodeCapacity], demands: Sequence[Demand]) -> Lanes:
    """The lanes of the last demand, after each earlier one has taken all that it can use."""
    cores, gpus = [node.cpus for node in nodes], [[1.0] * node.gpus for node in nodes]
    lanes: Lanes = Counter()
    for demand in demands:
        lanes, wanted = Counter(), sum(cores) if demand.most is None else demand.most
        for place, free in enumerate(gpus if demand.gpus else []):
            for device, share in enumerate(free):
                n = min(math.floor(share / demand.gpus + 1e-9), cores[place], wanted - lanes.total())
                free[device], cores[place] = share - n * demand.gpus, cores[place] - n
                lanes[demand.gpus] += n
        for place, node in enumerate(nodes):
            if not demand.needs_gpu and (demand.uses_spare_cores or not node.gpus):
                n = min(cores[place], wanted - lanes.total())
                cores[place] -= n
                lanes[0.0] += n
    return +lanes
