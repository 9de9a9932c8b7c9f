"""Runs trials that hang on a real Ray of one worker, in a process of its own, and writes what happened as JSON."""

import contextlib
import json
import math
import os
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from treetune.search.local.embedded_ray import EmbeddedRay

TIMEOUT = 1.0
FOR_EVER = 3600


def slow_to_import_and_endless(config, shared):
    """The real trainable, after imports that outlast the timeout."""
    from treetune.workers.trainable import run_trial
    from treetune.workers.trial import Trial

    time.sleep(3 * TIMEOUT)
    Path(os.environ["TREETUNE_HOME"], "imported").touch()
    with mock.patch.object(Trial, "run", lambda trial: time.sleep(FOR_EVER)):
        run_trial(config, shared)


def never_imported(config, shared):
    time.sleep(FOR_EVER)


def counting_announcements(config, shared):
    """The real trainable, which leaves a line for each time that it says it is ready."""
    from ray import tune

    from treetune.workers.trainable import READY, run_trial

    def report(result, real_report=tune.report):
        if READY in result:
            with Path(os.environ["TREETUNE_HOME"], "announcements").open("a") as file:
                print(os.getpid(), file=file)
        real_report(result)

    with mock.patch.object(tune, "report", report):
        run_trial(config, shared)


def run_job(scratch, trainable, startup_seconds, n_trials=1, **settings):
    """Return the state, reason and worker of a job's first `n_trials` trials."""
    import ray
    from without_coordinator import new_job

    from treetune.search.coordination.trials import StopTrials
    from treetune.search.execution import tuning

    trials, dataset = new_job(trainable.__name__, trials=n_trials, **settings)

    def on_step():
        if len(trials.records) == n_trials:
            raise StopTrials

    with mock.patch.object(tuning, "_STARTUP_SECONDS", startup_seconds), contextlib.suppress(StopTrials):
        tuning.run_trials(trainable, trials, ray.put(dataset), lambda: Counter({0.0: 1}), scratch / "tune", on_step)
    return [{"state": record.state, "reason": record.reason, "worker": record.worker} for record in trials.records]


def main(scratch):
    embedded_ray = EmbeddedRay(scratch)
    variables_before_ray = set(os.environ)
    embedded_ray.start(1)
    seen = {
        "endless": run_job(scratch, slow_to_import_and_endless, math.inf, trial_timeout=TIMEOUT),
        "imported": (scratch / "imported").exists(),
        "never_imported": run_job(scratch, never_imported, 2.0, trial_timeout=TIMEOUT),
        "healthy": run_job(scratch, counting_announcements, math.inf, n_trials=2),
        "announcements": (scratch / "announcements").read_text().split(),
        "added_variables": sorted(set(os.environ) - variables_before_ray),
    }
    (scratch / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
