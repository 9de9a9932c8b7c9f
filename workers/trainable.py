"""The function that Ray Tune runs. The coordinator imports it, so torch is imported only inside."""

import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from treetune.models.registry import FAMILIES
from treetune.workers.messages import Outcome, Report, Rung, TrialFailure, TrialOrder
from treetune.workers.process import prepare_process, worker_name
from treetune.workers.warming import warm_idle_workers

if TYPE_CHECKING:
    from treetune.workers.folds.encodings import Encodings

ORDER = "order"
"""The key of the `TrialOrder` in a Tune trial's config."""
REPORT = "report"
"""The key of the `Report` in a result."""
READY = "ready"
"""The key of the one result without a report: a new worker has its imports and the data, and begins its first trial."""


def run_trial(config: dict[str, TrialOrder], shared: list["ray.ObjectRef[Any]"]) -> None:
    """Run one trial, and report its rungs and its outcome to Tune.

    Args:
        config: Holds the trial's order under `ORDER`.
        shared: The dataset's reference, in a list so that Ray hands it over as a reference.
    """
    order = config[ORDER]
    dataset_reference = shared[0]
    if FAMILIES[order.family].maps_work:
        # Before this process's own imports, and from here: a worker is reused only for the same environment.
        warm_idle_workers(order.gpus)
    prepare_process()
    from treetune.workers.gpus import reserved_device
    from treetune.workers.mapping import ray_mappers
    from treetune.workers.trial import Trial

    device = reserved_device(order.gpus)
    reporter = _Reporter()
    outcome: Outcome
    try:
        dataset = ray.get(dataset_reference)
        reporter.announce_ready()
        make_mapper = ray_mappers(dataset_reference, order.gpus)
        encodings = _encodings_of(dataset_reference.hex())
        outcome = Trial(order, dataset, reporter.send, make_mapper, device, encodings).carry_out()
    except Exception as error:  # raising costs this warm process
        if device.is_broken():
            raise
        traceback.print_exc()
        outcome = TrialFailure.of(error)
    reporter.send(outcome)


@lru_cache(maxsize=1)
def _encodings_of(dataset_id: str) -> "Encodings":
    """Return what this process has encoded of that dataset, and forget any other's."""
    from treetune.workers.folds.encodings import Encodings

    return Encodings()


class _Reporter:
    """One trial's line to the coordinator. Each call of `tune.report` waits for the coordinator's answer."""

    _process_has_announced = False

    def __init__(self) -> None:
        self._started = time.time()
        self._announcement: Future[None] | None = None

    def announce_ready(self) -> None:
        """Say, once in this process's life, that it begins to train. Another thread waits for the answer."""
        if _Reporter._process_has_announced:
            return
        _Reporter._process_has_announced = True
        sender = ThreadPoolExecutor(1, "announcer")
        self._announcement = sender.submit(tune.report, {READY: True})
        sender.shutdown(wait=False)

    def send(self, news: Rung | Outcome) -> None:
        """Report `news`. If the coordinator has stopped the trial, this raises `SystemExit`."""
        if self._announcement is not None:
            self._announcement.result()
        report = Report(news, time.time() - self._started, worker_name())
        tune.report({REPORT: report, "done": report.is_final})
