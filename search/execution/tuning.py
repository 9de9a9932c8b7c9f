"""Ray Tune runs the trials; these adapters pass its questions on to `Trials`."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.air._internal import usage
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from treetune.search.coordination.trials import Trials
from treetune.search.job.capacity import Lanes
from treetune.workers.trainable import ORDER, REPORT

_CHECK_SECONDS = 1.0
_IMPORT_SECONDS = 120.0  # a new process on a busy node, or with its libraries on a network disk
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # An actor that does not stop is then killed. With less than 10, Tune would do nothing else while it waits for one.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "11",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the study is the record
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher sets the limit
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


class _Searcher(Searcher):
    def __init__(self, trials: Trials, lanes: Callable[[], Lanes]) -> None:
        super().__init__()
        self._trials, self._lanes = trials, lanes

    def suggest(self, trial_id: str) -> Any:
        # GPU lanes fill first, so that CPU trials cannot take the cores that they need.
        free = self._lanes() - self._trials.busy_lanes
        if free and (order := self._trials.begin(gpus=max(free))):
            return {ORDER: order}
        return None if self._trials.n_running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` has already heard how the trial ended."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """A job resumes from its study, never from Tune's state."""


class _Scheduler(FIFOScheduler):
    """Only a scheduler can stop a trial: for its report, for hanging, or for waiting on a node that is gone."""

    def __init__(self, trials: Trials, lanes: Callable[[], Lanes]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trials, self._lanes = trials, lanes
        self._checked = 0.0

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Called at every step. Tune's own goes through all trials that ever ran."""
        live: dict[int, Trial] = {trial.config[ORDER].number: trial for trial in tune_controller.get_live_trials()}
        pending = sorted(number for number, trial in live.items() if trial.status == Trial.PENDING)
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            self._checked = time.monotonic()
            for number in self._trials.give_up_hung():
                if actor := live[number].temporary_state.ray_actor:
                    ray.kill(actor)  # merely stopped, its process would be reused
            for number in reversed(pending.copy()):
                gpus = live[number].config[ORDER].gpus
                if self._trials.busy_lanes[gpus] > self._lanes()[gpus]:
                    self._trials.lose(number, "The worker that it waited for left the cluster.")
                    tune_controller.stop_trial(live[number])
                    pending.remove(number)
        # It gets any idle actor. An older trial has one of its own starting, which would be thrown away.
        return live[pending[-1]] if pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._trials.handle_report(trial.config[ORDER].number, result[REPORT]) else self.STOP


class _Listener(tune.Callback):
    def __init__(self, trials: Trials, on_step: Callable[[], None]) -> None:
        self._trials, self._on_step = trials, on_step
        self._warm: set[str] = set()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        actor = str(trial.temporary_state.ray_actor)
        self._trials.mark_started(trial.config[ORDER].number, 0.0 if actor in self._warm else _IMPORT_SECONDS)
        self._warm.add(actor)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        report = result.pop(REPORT)  # Tune would keep the weights in memory to the end
        if report.is_final:
            self._trials.handle_report(trial.config[ORDER].number, report)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        lines = str(trial.get_error() or "").strip().splitlines()
        self._trials.lose(trial.config[ORDER].number, f"Its worker died. {lines[-1] if lines else ''}".strip())

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        try:
            self._on_step()
        except Exception:
            for trial in trials:  # Tune would wait up to ten seconds for each one's next report
                if trial.status == Trial.RUNNING and (actor := trial.temporary_state.ray_actor):
                    ray.kill(actor)
            raise


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    gpus = config[ORDER].gpus
    return tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}])


def run_trials(
    trainable: Callable[..., None],
    trials: Trials,
    dataset: "ray.ObjectRef[Any]",
    lanes: Callable[[], Lanes],
    scratch: Path,
    on_step: Callable[[], None],
) -> None:
    """Returns when `trials` has no more to begin and all have ended."""
    os.environ.update(_TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the result files that we turn off
    # For a usage report that is never sent, it would import MLflow and other trackers before the first trial.
    usage.tag_callbacks = lambda callbacks: False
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
