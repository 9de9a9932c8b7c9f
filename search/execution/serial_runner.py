"""A job's trials in this process, one after another."""

import logging
import time
from collections.abc import Callable

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.trials import Trials
from treetune.search.job.records import JobRecord
from treetune.search.planning.plan import Plan
from treetune.workers.folds.encodings import Encodings
from treetune.workers.messages import Outcome, Report, Rung, TrialFailure, TrialOrder
from treetune.workers.trial import Trial

logger = logging.getLogger(__name__)


class _Pruned(Exception):  # noqa: N818 (a signal, not an error)
    pass


class SerialRunner:
    """A `Runner` that needs no Ray. It computes no features, so no config may ask for a frozen backbone."""

    @property
    def n_lanes(self) -> int:
        return 1

    def run(self, trials: Trials, dataset: Dataset, plan: Plan, job: JobRecord, on_step: Callable[[], None]) -> None:
        encodings = Encodings()
        while order := trials.begin():
            _run_trial(order, dataset, trials, encodings)
            on_step()


def _run_trial(order: TrialOrder, dataset: Dataset, trials: Trials, encodings: Encodings) -> None:
    started = time.time()

    def on_rung(rung: Rung) -> None:
        if not trials.handle_report(order.number, Report(rung, time.time() - started)):
            raise _Pruned

    outcome: Outcome
    try:
        outcome = Trial(order, dataset, on_rung, encodings=encodings).carry_out()
    except _Pruned:
        return
    except Exception as error:  # one config's fault does not end the search
        logger.debug("Trial %d failed", order.number, exc_info=True)
        outcome = TrialFailure.of(error)
    trials.handle_report(order.number, Report(outcome, time.time() - started))
