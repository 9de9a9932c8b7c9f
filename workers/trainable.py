"""The function that Ray Tune runs. The coordinator imports it, so torch is imported only inside."""

import time
import traceback
from typing import Any

import ray
from ray import tune

from treetune.models.registry import FAMILIES
from treetune.workers.messages import Report, Rung, TrialFailure, TrialOrder, TrialResult
from treetune.workers.process import TASK_OPTIONS, prepare_process, warm_up, worker_name

ORDER = "order"
REPORT = "report"
_MAX_WARMED = 16

_warm_up: Any = ray.remote(**TASK_OPTIONS)(warm_up)


def run_trial(config: dict[str, TrialOrder], shared: list["ray.ObjectRef[Any]"]) -> None:
    """`shared` holds the dataset's reference, in a list so that Ray hands it over as a reference."""
    order, dataset = config[ORDER], shared[0]
    if FAMILIES[order.family].maps_work:
        # Before this process's own imports, and from here: a worker is reused only for the same environment.
        _warm_idle_workers(order.gpus)
    prepare_process()
    from treetune.workers.gpus import reserved_device
    from treetune.workers.mapping import FoldSource, RayMapper
    from treetune.workers.trial import Trial

    device = reserved_device(order.gpus)
    started = time.time()

    def report(news: Rung | TrialResult | TrialFailure) -> None:
        message = Report(news, time.time() - started, worker_name())
        tune.report({REPORT: message, "done": message.is_final})

    outcome: TrialResult | TrialFailure
    try:
        outcome = Trial(
            order,
            ray.get(dataset),
            report,
            lambda data, scaling, fold: RayMapper(data, FoldSource(dataset, scaling, fold, order.gpus)),
            device,
        ).run()
    except Exception as error:  # raising costs this warm process
        if device.is_broken():
            raise
        traceback.print_exc()
        outcome = TrialFailure.of(error)
    report(outcome)


def _warm_idle_workers(gpus: float) -> None:
    free = ray.available_resources()
    n_idle = min(free.get("CPU", 0), free.get("GPU", 0) / gpus if gpus else _MAX_WARMED, _MAX_WARMED)
    for _ in range(int(n_idle)):
        _warm_up.options(num_gpus=gpus).remote(gpus)
