"""Rehearsals on one worker of each kind: what `doctor` has the head run, and how it reads the outcome."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from treetune.search.cluster.errands import report, run_errand
from treetune.search.cluster.ray_api import RayApi
from treetune.search.job.capacity import POOL_LABEL, pools_in
from treetune.search.system.offline import offline_environment
from treetune.workers.checking.rehearsal import Rehearsal, rehearse

PATIENCE_SECONDS = 300  # for an autoscaler to bring a node, and for that to pull its image
_NODE_ID = "ray.io/node-id"
_GPU_TYPE = "ray.io/accelerator-type"


@dataclass(frozen=True)
class WorkerKind:
    """Workers that are alike, and how to ask Ray for one.

    Args:
        name: What messages call them.
        selector: The labels of the one to ask.
        has_gpu: Whether they offer any.
        is_live: Whether that one is there, or must first be added.
    """

    name: str
    selector: dict[str, str]
    has_gpu: bool
    is_live: bool


def worker_kinds(nodes: Sequence[Mapping[str, Any]]) -> list[WorkerKind]:
    """List the kinds among live nodes as Ray describes them, and the pools that now have none."""
    kinds: dict[str, WorkerKind] = {}
    for node in nodes:
        labels = node["Labels"]
        has_gpu = bool(node["Resources"].get("GPU"))
        name = labels.get(POOL_LABEL) or (labels.get(_GPU_TYPE, "gpu") if has_gpu else "cpu")
        if node["Resources"].get("CPU"):
            kinds.setdefault(name, WorkerKind(name, {_NODE_ID: node["NodeID"]}, has_gpu, is_live=True))
    for node in nodes:
        for name, pool in pools_in(node["Labels"]).items():
            if pool.most_nodes:
                kinds.setdefault(name, WorkerKind(name, {POOL_LABEL: name}, bool(pool.node.gpus), is_live=False))
    return list(kinds.values())


def rehearse_on_cluster(ray: RayApi) -> Iterator[tuple[str, Rehearsal]]:
    """Have the head run `main`, and yield each kind of worker's name with its rehearsal as they come.

    Raises:
        ClusterError: The head could not run it.
    """
    for kind, rehearsal in run_errand(ray, "doctor", __name__, seconds=2 * PATIENCE_SECONDS):
        yield kind, Rehearsal(**rehearsal)


def main() -> None:
    """Rehearse on all kinds of worker at once, and report on each device."""
    os.environ.update(offline_environment())
    import ray

    ray.init(address="auto", log_to_driver=False)
    task: Any = ray.remote(max_retries=0, max_calls=1)(_rehearse_on_node)
    started = [
        # On a live node it reserves nothing, so that a job which fills the node does not hold it up.
        (kind, task.options(num_cpus=int(not kind.is_live), label_selector=kind.selector).remote(kind.has_gpu))
        for kind in worker_kinds([node for node in ray.nodes() if node["Alive"]])
    ]
    give_up = time.monotonic() + PATIENCE_SECONDS
    for kind, reference in started:
        for rehearsal in _outcome(kind, reference, max(give_up - time.monotonic(), 1)):
            report([kind.name, asdict(rehearsal)])
    report(None)


def _outcome(kind: WorkerKind, reference: Any, seconds: float) -> list[Rehearsal]:
    import ray
    from ray.exceptions import GetTimeoutError, RayError

    try:
        return list(ray.get(reference, timeout=seconds))
    except GetTimeoutError:
        remedy = "Check its log." if kind.is_live else "Jobs will wait for one. See why its pods do not start."
        return [Rehearsal("no device", faults=[f"No such worker answered in {PATIENCE_SECONDS} s. {remedy}"])]
    except RayError as error:
        return [Rehearsal("no device", faults=[f"Every trial will fail. {str(error).strip().splitlines()[-1]}"])]


def _rehearse_on_node(has_gpu: bool) -> list[Rehearsal]:
    from treetune.workers.gpus import show_all_gpus

    show_all_gpus()
    return [rehearse(), *([rehearse(gpu=0)] if has_gpu else [])]


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # a task that no worker took would hold the process
