"""Ray Tune runs the trials; these adapters pass its questions on to `Trials`."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from treetune.search.coordination.trials import Trials
from treetune.search.execution.admission import trial_resources
from treetune.search.job.capacity import Lanes
from treetune.workers import ray_internals
from treetune.workers.messages import TrialOrder
from treetune.workers.trainable import ORDER, READY, REPORT

_CHECK_SECONDS = 1.0
# For a new worker to import torch and fetch the data: on a busy node, or with its libraries on a network disk.
_STARTUP_SECONDS = 300.0


class _Searcher(Searcher):
    """Begins a trial whenever a lane is free."""

    def __init__(self, trials: Trials, lanes: Callable[[], Lanes]) -> None:
        super().__init__()
        self._trials = trials
        self._lanes = lanes

    def suggest(self, trial_id: str) -> Any:
        # GPU lanes fill first, so that CPU trials cannot take the cores that they need.
        free = self._lanes() - self._trials.busy_lanes
        order = self._trials.begin(gpus=max(free)) if free else None
        if order:
            return {ORDER: order}
        if self._trials.n_running:
            return None
        if not self._trials.is_settling:
            return Searcher.FINISHED
        # With no live trial Tune takes no steps until it gets one, so nothing else would record these.
        self._trials.settle(wait=True)
        return self.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Do nothing: `_Listener` has already heard how the trial ended."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: a job resumes from its study, never from Tune's state."""


class _Scheduler(FIFOScheduler):
    """Stops trials, which only a scheduler can: for a report, for hanging, or for waiting on a node that is gone."""

    def __init__(self, trials: Trials, lanes: Callable[[], Lanes]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trials = trials
        self._lanes = lanes
        self._checked = 0.0

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Choose the newest waiting trial. This is called at every step, and Tune's own goes through all trials."""
        live: list[Trial] = ray_internals.live_trials(tune_controller)
        waiting = [trial for trial in live if trial.status == Trial.PENDING]
        waiting.sort(key=lambda trial: _order_of(trial).number, reverse=True)
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            self._checked = time.monotonic()
            self._kill_hung(live)
            waiting = self._stop_stranded(tune_controller, waiting)
        # It gets any idle actor. An older trial has one of its own starting, which would be thrown away.
        return waiting[0] if waiting else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if READY in result:
            return self.CONTINUE
        goes_on = self._trials.handle_report(_order_of(trial).number, result[REPORT])
        return self.CONTINUE if goes_on else self.STOP

    def _kill_hung(self, live: list[Trial]) -> None:
        hung = self._trials.give_up_hung()
        for trial in live:
            if _order_of(trial).number in hung:
                _kill_worker(trial)  # merely stopped, its process would be reused

    def _stop_stranded(self, tune_controller: Any, waiting: list[Trial]) -> list[Trial]:
        """Stop as many of the waiting trials, from the first on, as have lost their lane. Return the others."""
        kept = []
        for trial in waiting:
            order = _order_of(trial)
            if self._trials.busy_lanes[order.gpus] > self._lanes()[order.gpus]:
                self._trials.lose(order.number, "The worker that it waited for left the cluster.")
                ray_internals.stop_trial(tune_controller, trial)
            else:
                kept.append(trial)
        return kept


class _Listener(tune.Callback):
    """Tells `Trials` when a trial starts and how it ends, and gives the coordinator a turn after each step."""

    def __init__(self, trials: Trials, on_step: Callable[[], None]) -> None:
        self._trials = trials
        self._on_step = on_step
        self._used_actors: set[str] = set()  # their handles would keep them alive

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # A used worker begins at once. Only a new one says when it does, since each result costs a step of Tune.
        actor = str(ray_internals.actor_of(trial))
        grace = 0.0 if actor in self._used_actors else _STARTUP_SECONDS
        self._trials.mark_started(_order_of(trial).number, grace)
        self._used_actors.add(actor)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        number = _order_of(trial).number
        if READY in result:
            self._trials.mark_started(number)
            return
        report = result.pop(REPORT)  # Tune would keep the weights in memory to the end
        if report.is_final:  # Tune does not show these to the scheduler
            self._trials.handle_report(number, report)
            trial.config[ORDER] = replace(_order_of(trial), earlier=None, precedent=None)  # it keeps the order too

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        lines = str(trial.get_error() or "").strip().splitlines()
        cause = lines[-1] if lines else ""
        self._trials.lose(_order_of(trial).number, f"Its worker died. {cause}".strip())

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        try:
            self._on_step()
        except Exception:
            for trial in trials:  # Tune would wait up to ten seconds for each one's next report
                if trial.status == Trial.RUNNING:
                    _kill_worker(trial)
            raise


def _order_of(trial: Trial) -> TrialOrder:
    order: TrialOrder = trial.config[ORDER]
    return order


def _kill_worker(trial: Trial) -> None:
    actor = ray_internals.actor_of(trial)
    if actor:
        ray.kill(actor)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([trial_resources(config[ORDER].gpus)])


def run_trials(
    trainable: Callable[..., None],
    trials: Trials,
    dataset: "ray.ObjectRef[Any]",
    lanes: Callable[[], Lanes],
    scratch: Path,
    on_step: Callable[[], None],
) -> None:
    """Run trials on Tune until `trials` has no more to begin and all have ended.

    Args:
        trainable: What a worker runs for each trial. It must report as `workers.trainable.run_trial` does.
        trials: Begins the trials, and hears of them.
        dataset: The data in Ray's object store.
        lanes: Gives the job's lanes, which may change at any time.
        scratch: Where Tune may keep its files.
        on_step: Is called after each step of Tune. If it raises, the running trials' workers are killed.
    """
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the result files that we turn off
    ray_internals.skip_callback_census()
    # tune.run, unlike Tuner, does not pickle its searcher and callbacks.
    tune.run(
        tune.with_resources(tune.with_parameters(trainable, shared=[dataset]), _resources),
        name="trials",
        search_alg=_Searcher(trials, lanes),
        scheduler=_Scheduler(trials, lanes),
        callbacks=[_Listener(trials, on_step)],
        num_samples=-1,
        reuse_actors=True,
        storage_path=str(scratch),
        trial_dirname_creator=lambda trial: trial.trial_id,
        raise_on_failed_trial=False,
        verbose=0,
    )
