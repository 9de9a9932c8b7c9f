"""The Ray actor that runs one lane's trials. The coordinator imports it, so torch is imported only inside."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import ray

from treetune.models.registry import FAMILIES
from treetune.workers.messages import Outcome, Report, Rung, TrialFailure, TrialOrder
from treetune.workers.process import prepare_process, worker_name
from treetune.workers.warming import warm_idle_workers


class _Pruned(BaseException):
    """Unwinds a trial that is not to go on, past every handler of its own errors."""


class LaneWorker:
    """A process that trains one trial after another. `begin` and `go_on` each return the trial's next report.

    The trial runs in a thread, which waits at each rung for the coordinator's next call.

    Args:
        shared: The dataset's reference, in a list so that Ray hands it over as a reference.
    """

    def __init__(self, shared: list["ray.ObjectRef[Any]"]) -> None:
        self._dataset_reference = shared[0]
        self._trainer = ThreadPoolExecutor(1, "trial")
        self._reports: SimpleQueue[Report | Exception] = SimpleQueue()
        self._answers: SimpleQueue[bool] = SimpleQueue()

    def ping(self) -> None:
        """Do nothing, which shows that Ray has found room for this worker."""

    def prepare(self, order: TrialOrder) -> None:
        """Import the libraries and fetch the data, before this worker's first order."""
        _warm_helpers(order)  # first, so that their imports run beside ours
        prepare_process()
        from treetune.workers.folds.encodings import Encodings
        from treetune.workers.trial import Trial  # noqa: F401 (its import must not count against a timeout)

        self._dataset = ray.get(self._dataset_reference)
        self._encodings = Encodings()
        self._first_order = order.number

    def begin(self, order: TrialOrder) -> Report:
        """Start a trial, and return its first report."""
        self._trainer.submit(self._run, order)
        return self._next_report()

    def go_on(self) -> Report:
        """Let the trial pass its rung, and return its next report."""
        self._answers.put(True)
        return self._next_report()

    def prune(self) -> None:
        """End the trial that waits at a rung."""
        self._answers.put(False)

    def train(self, order: TrialOrder, on_rung: Callable[[Rung], None]) -> Outcome:
        """Carry out an order. It raises only if this process is of no more use."""
        from treetune.workers.gpus import reserved_device
        from treetune.workers.mapping import ray_mappers
        from treetune.workers.trial import Trial

        if order.number != self._first_order:
            _warm_helpers(order)
        prepare_process()
        device = reserved_device(order.gpus)
        try:
            make_mapper = ray_mappers(self._dataset_reference, order.gpus)
            return Trial(order, self._dataset, on_rung, make_mapper, device, self._encodings).carry_out()
        except Exception as error:
            if device.is_broken():
                raise
            traceback.print_exc()
            return TrialFailure.of(error)

    def _run(self, order: TrialOrder) -> None:
        started = time.time()

        def report(news: Rung | Outcome) -> None:
            self._reports.put(Report(news, time.time() - started, worker_name()))

        def wait_at(rung: Rung) -> None:
            report(rung)
            if not self._answers.get():
                raise _Pruned

        try:
            report(self.train(order, wait_at))
        except _Pruned:
            pass
        except Exception as error:
            self._reports.put(error)

    def _next_report(self) -> Report:
        report = self._reports.get()
        if isinstance(report, Exception):
            raise report
        return report


def _warm_helpers(order: TrialOrder) -> None:
    if FAMILIES[order.family].maps_work:
        warm_idle_workers(order.gpus)
