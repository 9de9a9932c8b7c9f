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


def worker_types():
    """Define the workers once Ray may be imported."""
    from treetune.workers.lane import LaneWorker
    from treetune.workers.messages import Rung

    class SlowToImportAndEndless(LaneWorker):
        def prepare(self, order):
            time.sleep(3 * TIMEOUT)
            Path(os.environ["TREETUNE_HOME"], "imported").touch()

        def train(self, order, on_rung):
            time.sleep(FOR_EVER)

    class NeverImported(LaneWorker):
        def prepare(self, order):
            time.sleep(FOR_EVER)

    class Faltering(LaneWorker):
        """Its trial 1 falls far behind, and its trial 3 leaves the process useless."""

        def train(self, order, on_rung):
            if order.number == 1:
                on_rung(Rung(0, math.inf, 1, ()))
                Path(os.environ["TREETUNE_HOME"], "went_on").touch()
            if order.number == 3:
                raise RuntimeError("the device is broken")
            return super().train(order, on_rung)

    return SlowToImportAndEndless, NeverImported, Faltering


def run_job(worker_type, startup_seconds, n_trials=1, **settings):
    """Return the state, reason and worker of a job's first `n_trials` trials."""
    import ray
    from without_coordinator import new_job

    from treetune.search.coordination.trials import StopTrials
    from treetune.search.execution import lanes

    trials, dataset = new_job(worker_type.__name__, trials=n_trials, **settings)

    def on_step():
        if len(trials.records) == n_trials:
            raise StopTrials

    with mock.patch.object(lanes, "_STARTUP_SECONDS", startup_seconds), contextlib.suppress(StopTrials):
        lanes.LanePool(trials, ray.put(dataset), lambda: Counter({0.0: 1}), worker_type).run(on_step)
    return [{"state": record.state, "reason": record.reason, "worker": record.worker} for record in trials.records]


def main(scratch):
    EmbeddedRay(scratch).start(1)
    from treetune.search.sampling.pruning import Pruner

    endless, never_imported, faltering = worker_types()
    seen = {
        "endless": run_job(endless, math.inf, trial_timeout=TIMEOUT),
        "imported": (scratch / "imported").exists(),
        "never_imported": run_job(never_imported, 2.0, trial_timeout=TIMEOUT),
    }
    with mock.patch.object(Pruner, "is_weak", lambda pruner, family, rung: rung.error == math.inf):
        seen["faltering"] = run_job(faltering, math.inf, n_trials=5)
    seen["went_on"] = (scratch / "went_on").exists()
    (scratch / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
