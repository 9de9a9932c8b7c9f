"""Ray Tune runs the trials; these adapters pass its questions on to `Trials`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from treetune.search.trials import Trials
from treetune.workers.trainable import ORDER, REPORT, run_trial

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "0",  # a trial that is given up has nothing to save
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the study is the record
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


class _Searcher(Searcher):
    def __init__(self, trials: Trials) -> None:
        super().__init__()
        self._trials = trials

    def suggest(self, trial_id: str) -> Any:
        if order := self._trials.begin():
            return {ORDER: order}
        return None if self._trials.n_running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` has already heard how the trial ended."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """A job resumes from its study, never from Tune's state."""


class _Scheduler(FIFOScheduler):
    """Hears the reports of trials that are not done, since only a scheduler can stop one."""

    def __init__(self, trials: Trials) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trials = trials

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._trials.hear(trial.config[ORDER].number, result[REPORT]) else self.STOP


class _Listener(tune.Callback):
    def __init__(self, trials: Trials, on_step: Callable[[], None]) -> None:
        self._trials, self._on_step = trials, on_step

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        report = result.pop(REPORT)  # Tune would keep the weights in memory to the end
        if report.is_final:
            self._trials.hear(trial.config[ORDER].number, report)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        lines = str(trial.get_error() or "").strip().splitlines()
        self._trials.lose(trial.config[ORDER].number, f"Its worker died. {lines[-1] if lines else ''}".strip())

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._on_step()


class StopTrials(Exception):  # noqa: N818 (a signal, not an error)
    """Raise it from `on_step` to give up the running trials. A `tune.Stopper` would have to be pickled."""


def run_trials(
    trials: Trials,
    dataset: "ray.ObjectRef[Any]",
    lanes: int,
    scratch: Path,
    on_step: Callable[[], None],
) -> None:
    """Returns when `trials` has no more to begin and all have ended."""
    os.environ.update(_TUNE_ENVIRONMENT)
    # tune.run, unlike Tuner, does not pickle its searcher and callbacks.
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the result files that we turn off
    tune.run(
        tune.with_parameters(run_trial, shared=[dataset]),
        name="trials",
        search_alg=_Searcher(trials),
        scheduler=_Scheduler(trials),
        callbacks=[_Listener(trials, on_step)],
        num_samples=-1,
        max_concurrent_trials=lanes,
        resources_per_trial={"cpu": 1},
        reuse_actors=True,
        storage_path=str(scratch),
        trial_dirname_creator=lambda trial: trial.trial_id,
        raise_on_failed_trial=False,
        verbose=0,
    )
