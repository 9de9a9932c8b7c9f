"""One Ray actor for each busy lane, and the loop that carries orders to them and reports back to `Trials`."""

import gc
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ray
from ray.exceptions import RayError

from treetune.search.coordination.trials import Trials
from treetune.search.job.capacity import Lanes
from treetune.workers.lane import LaneWorker
from treetune.workers.messages import Report, TrialOrder

_STEP_SECONDS = 0.1
_CHECK_SECONDS = 1.0
# After each system call, the loop waits this long for a thread that uploads or logs. Python's default is 5 ms.
_GIL_TURN_SECONDS = 0.0005
# A worker without work then gives its core back, to another job or to a trial that maps its work.
_IDLE_SECONDS = 1.0
# For a new worker to import torch and fetch the data: on a busy node, or with its libraries on a network disk.
_STARTUP_SECONDS = 300.0


@dataclass(eq=False)
class _Lane:
    """A worker with its latest order."""

    worker: Any
    order: TrialOrder
    stage: Literal["placing", "preparing", "training"] = "placing"
    idle_since: float = 0.0


class LanePool:
    """The workers of one job, which follow its lanes as those change.

    Args:
        trials: Begins the trials, and hears of them.
        dataset: The data in Ray's object store.
        lanes: Gives the job's lanes.
        worker_type: What each actor is.
    """

    def __init__(
        self,
        trials: Trials,
        dataset: "ray.ObjectRef[Any]",
        lanes: Callable[[], Lanes],
        worker_type: type[LaneWorker] = LaneWorker,
    ) -> None:
        self._trials = trials
        self._dataset = dataset
        self._lanes = lanes
        self._actor_type: Any = ray.remote(num_cpus=1)(worker_type)
        self._busy: dict[ray.ObjectRef[Any], _Lane] = {}  # by the call that is awaited
        self._idle: list[_Lane] = []
        self._checked = 0.0

    def run(self, on_step: Callable[[], None]) -> None:
        """Run trials until there are no more to begin and all have ended, or until `on_step` raises."""
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        gc.freeze()  # a full collection of the imported libraries' objects would stall every lane
        try:
            while True:
                self._fill_lanes()
                if not self._busy and not self._trials.is_settling:
                    return
                self._trials.settle(wait=not self._busy)
                self._hear_workers()
                if time.monotonic() - self._checked > _CHECK_SECONDS:
                    self._checked = time.monotonic()
                    self._check_workers()
                on_step()
        finally:
            for lane in [*self._busy.values(), *self._idle]:
                ray.kill(lane.worker)

    def _fill_lanes(self) -> None:
        # GPU lanes fill first, so that CPU trials cannot take the cores that they need.
        while (free := self._lanes() - self._trials.busy_lanes) and (order := self._trials.begin(gpus=max(free))):
            self._assign(order)
        for call, lane in list(self._busy.items()) if self._idle else ():
            if lane.stage == "placing" and self._idle_lane(lane.order.gpus):
                self._dismiss(call)
                self._assign(lane.order)

    def _idle_lane(self, gpus: float) -> _Lane | None:
        return next((lane for lane in self._idle if lane.order.gpus == gpus), None)

    def _assign(self, order: TrialOrder) -> None:
        """Give an order to an idle worker, or else ask Ray for a new one."""
        lane = self._idle_lane(order.gpus)
        if lane:
            self._idle.remove(lane)
            lane.order = order
            self._begin(lane)
        else:
            worker = self._actor_type.options(num_gpus=order.gpus).remote([self._dataset])
            self._busy[worker.ping.remote()] = _Lane(worker, order)

    def _begin(self, lane: _Lane) -> None:
        lane.stage = "training"
        self._trials.mark_started(lane.order.number)
        self._busy[lane.worker.begin.remote(lane.order)] = lane

    def _hear_workers(self) -> None:
        """Wait a moment for a worker's answer, and take all that there are."""
        calls = list(self._busy)
        if not calls or not ray.wait(calls, timeout=_STEP_SECONDS)[0]:
            return
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
        heard = []
        for call in answered:
            try:
                report = ray.get(call)
            except RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                self._trials.lose(self._busy[call].order.number, f"Its worker died. {cause}".strip())
                self._dismiss(call)
            else:
                heard.append((self._busy.pop(call), report))
        # A rung is answered at once, where a result must be stored and the next trial drawn.
        for lane, report in sorted(heard, key=lambda pair: pair[0].stage == "training" and pair[1].is_final):
            self._advance(lane, report)

    def _advance(self, lane: _Lane, report: Report) -> None:
        """Make a worker's next call. Before it trains, its answers hold no report."""
        if lane.stage == "placing":
            lane.stage = "preparing"
            self._trials.mark_started(lane.order.number, _STARTUP_SECONDS)
            self._busy[lane.worker.prepare.remote(lane.order)] = lane
        elif lane.stage == "preparing":
            self._begin(lane)
        elif self._trials.handle_report(lane.order.number, report):
            self._busy[lane.worker.go_on.remote()] = lane
        else:
            if not report.is_final:
                lane.worker.prune.remote()
            lane.idle_since = time.monotonic()
            self._idle.append(lane)
            self._fill_lanes()  # at once, and not after all others' reports are stored

    def _check_workers(self) -> None:
        """End the workers that hang, that wait for a node which is gone, or that have long been idle."""
        hung = self._trials.give_up_hung()
        for call, lane in reversed(list(self._busy.items())):
            order = lane.order
            if order.number in hung:
                self._dismiss(call)
            elif lane.stage == "placing" and self._trials.busy_lanes[order.gpus] > self._lanes()[order.gpus]:
                self._dismiss(call)
                self._trials.lose(order.number, "The worker that it waited for left the cluster.")
        for lane in [lane for lane in self._idle if time.monotonic() - lane.idle_since > _IDLE_SECONDS]:
            self._idle.remove(lane)
            ray.kill(lane.worker)

    def _dismiss(self, call: "ray.ObjectRef[Any]") -> None:
        ray.kill(self._busy.pop(call).worker)
