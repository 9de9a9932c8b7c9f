"""A job's share of the Ray that it is connected to: waiting for it, and following it as it changes."""

import time
from collections import Counter
from collections.abc import Callable

import ray
from ray.exceptions import AuthenticationError

from treetune.inputs.errors import InputError
from treetune.search.job.capacity import Demand, Lanes, NodeCapacity, allocate, reachable_nodes
from treetune.search.system.redaction import brief

_REFRESH_SECONDS = 1.0


def connect(address: str | None) -> None:
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, RuntimeError, AuthenticationError) as error:
        raise InputError(
            f"Ray at {address} cannot be driven from here: {brief(error)} This machine must be one of its nodes, "
            "with the same Ray, Python and token. From elsewhere, use its Jobs API: --address http://HOST:8265."
        ) from error


def live_nodes() -> list[NodeCapacity]:
    described = ray.nodes()
    return reachable_nodes((node["Resources"], node.get("Labels", {})) for node in described if node["Alive"])


class Admission:
    """`ahead` gives the demands of the jobs that came before this one."""

    def __init__(self, demand: Demand, ahead: Callable[[], list[Demand]] = list) -> None:
        self._demand, self._ahead = demand, ahead
        self._lanes: Lanes = Counter()
        self._refreshed = -_REFRESH_SECONDS

    def lanes(self) -> Lanes:
        if time.monotonic() - self._refreshed >= _REFRESH_SECONDS:
            self._lanes = allocate(live_nodes(), [*self._ahead(), self._demand])
            self._refreshed = time.monotonic()
        return self._lanes

    def held_lanes(self) -> Lanes:
        """For a job that is under way. With all its nodes gone, it keeps one trial waiting for their return."""
        return self.lanes() or Counter({self._demand.gpus if self._demand.needs_gpu else 0.0: 1})

    def wait(self, gives_up: Callable[[], bool]) -> None:
        """Until it is this job's turn and Ray can place a trial. Asking Ray for that is what wakes an autoscaler."""
        while not gives_up():
            if not self.lanes():
                time.sleep(_REFRESH_SECONDS / 2)
                continue
            gpus = self._demand.gpus if self._demand.needs_gpu else min(self.lanes())
            probe = ray.util.placement_group([{"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}])
            try:
                while self.lanes() and not gives_up():
                    if probe.wait(_REFRESH_SECONDS):
                        return
            finally:
                ray.util.remove_placement_group(probe)
