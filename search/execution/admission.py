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
    """Connect this process, as a driver, to a Ray that is running.

    Raises:
        InputError: That Ray cannot be reached, or refuses this process.
    """
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, RuntimeError, AuthenticationError) as error:
        raise InputError(
            f"Ray at {address} cannot be driven from here: {brief(error)} This machine must be one of its nodes, "
            "with the same Ray, Python and token. From elsewhere, use its Jobs API: --address http://HOST:8265."
        ) from error


def live_nodes() -> list[NodeCapacity]:
    """Return the capacity of each live node, and last what an autoscaler may add."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    return reachable_nodes((node["Resources"], node.get("Labels", {})) for node in alive)


def trial_resources(gpus: float) -> dict[str, float]:
    """Return what Ray must reserve for a trial that takes the share `gpus` of a GPU."""
    return {"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}


class Admission:
    """The lanes that a job may use: how many trials it may run at once, and with which shares of a GPU.

    Args:
        demand: What the job can use.
        ahead: Gives the demands of the jobs that came before this one.
    """

    def __init__(self, demand: Demand, ahead: Callable[[], list[Demand]] = list) -> None:
        self._demand = demand
        self._ahead = ahead
        self._lanes: Lanes = Counter()
        self._refreshed = -_REFRESH_SECONDS

    def lanes(self) -> Lanes:
        """Return the job's lanes, which may be none. Ray is asked at most once a second."""
        if time.monotonic() - self._refreshed >= _REFRESH_SECONDS:
            self._lanes = allocate(live_nodes(), [*self._ahead(), self._demand])
            self._refreshed = time.monotonic()
        return self._lanes

    def held_lanes(self) -> Lanes:
        """Return the lanes of a job that is under way. With all its nodes gone, one trial waits for their return."""
        least_gpus = self._demand.gpus if self._demand.needs_gpu else 0.0
        return self.lanes() or Counter({least_gpus: 1})

    def wait(self, gives_up: Callable[[], bool]) -> None:
        """Wait until it is this job's turn and Ray can place a trial, or until `gives_up` says so.

        Asking Ray for that place is what wakes an autoscaler.
        """
        while not gives_up():
            if not self.lanes():
                time.sleep(_REFRESH_SECONDS / 2)
                continue
            gpus = self._demand.gpus if self._demand.needs_gpu else min(self.lanes())
            probe = ray.util.placement_group([trial_resources(gpus)])
            try:
                while self.lanes() and not gives_up():
                    if probe.wait(_REFRESH_SECONDS):
                        return
            finally:
                ray.util.remove_placement_group(probe)
