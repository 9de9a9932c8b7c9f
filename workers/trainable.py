"""The function that Ray Tune runs. The coordinator imports it, so torch is imported only inside."""

import time
import traceback
from typing import Any

import ray
from ray import tune

from treetune.workers.messages import Report, Rung, TrialFailure, TrialOrder, TrialResult
from treetune.workers.process import prepare_process

ORDER = "order"
REPORT = "report"


def run_trial(config: dict[str, TrialOrder], shared: list["ray.ObjectRef[Any]"]) -> None:
    """`shared` holds the dataset's reference, in a list so that Ray hands it over as a reference."""
    prepare_process()
    from treetune.workers.trial import Trial

    started = time.time()

    def report(news: Rung | TrialResult | TrialFailure) -> None:
        message = Report(news, time.time() - started)
        tune.report({REPORT: message, "done": message.is_final})

    outcome: TrialResult | TrialFailure
    try:
        outcome = Trial(config[ORDER], ray.get(shared[0]), on_rung=report).run()
    except Exception as error:  # raising would cost this warm process
        traceback.print_exc()
        outcome = TrialFailure(f"{type(error).__name__}: {error}")
    report(outcome)
