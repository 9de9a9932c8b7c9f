"""The function that Ray Tune runs. The coordinator imports it, so torch is imported only inside."""

import time
import traceback
from typing import Any

import ray
from ray import tune

from treetune.models.registry import get_family
from treetune.workers.messages import Report, Rung, TrialFailure, TrialOrder, TrialResult
from treetune.workers.process import TASK_OPTIONS, prepare_process, warm_up

ORDER = "order"
REPORT = "report"
_MAX_WARMED = 16

_warm_up = ray.remote(**TASK_OPTIONS)(warm_up)


def run_trial(config: dict[str, TrialOrder], shared: list["ray.ObjectRef[Any]"]) -> None:
    """`shared` holds the dataset's reference, in a list so that Ray hands it over as a reference."""
    order, dataset = config[ORDER], shared[0]
    if get_family(order.family).maps_work:
        # Before this process's own imports, and from here: a worker is reused only for the same environment.
        for _ in range(min(int(ray.available_resources().get("CPU", 0)), _MAX_WARMED)):
            _warm_up.remote()
    prepare_process()
    from treetune.workers.mapping import FoldSource, RayMapper
    from treetune.workers.trial import Trial

    started = time.time()

    def report(news: Rung | TrialResult | TrialFailure) -> None:
        message = Report(news, time.time() - started)
        tune.report({REPORT: message, "done": message.is_final})

    outcome: TrialResult | TrialFailure
    try:
        outcome = Trial(
            order, ray.get(dataset), report, lambda data, *how: RayMapper(data, FoldSource(dataset, *how))
        ).run()
    except Exception as error:  # raising would cost this warm process
        traceback.print_exc()
        outcome = TrialFailure(f"{type(error).__name__}: {error}")
    report(outcome)
