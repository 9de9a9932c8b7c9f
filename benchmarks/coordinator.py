"""Whether the coordinator keeps a large cluster busy, with trials that only sleep. See docs/benchmarks.md."""

import argparse
import os
import statistics
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Stopwatch, cluster, print_header, print_row, scratch_home

from treetune.search.system.addresses import current_cluster
from treetune.search.system.offline import IMPATIENT_MLFLOW, offline_environment

WINDOW = 100


def sleeper(template: Any, seconds: float, slots: int, arrived: Path) -> Any:
    """Make a trainable that reports what a real trial does: two rungs, and then the result `template`.

    The first wave waits until every worker's process has started, which on a few cores takes minutes.
    """
    arrived.mkdir()

    def sleep_trial(config: dict[str, Any], shared: list[Any]) -> None:
        from ray import tune

        from treetune.workers.messages import Report, Rung
        from treetune.workers.trainable import ORDER, READY, REPORT

        order = config[ORDER]
        if order.number < slots:
            tune.report({READY: True})
            (arrived / str(order.number)).touch()
            while len(list(arrived.iterdir())) < slots:
                time.sleep(0.5)
            time.sleep(seconds * order.number / slots)
        error = 0.3 + 0.1 * float(np.random.default_rng(order.seed).random())
        result = replace(template, scores=template.scores | {"log_loss": error})
        slept = 0.0
        for news, share in [(Rung(0, 0.5, 1, ()), 0.35), (Rung(1, 0.5, 1, ()), 0.3), (result, 0.35)]:
            time.sleep(share * seconds)
            slept += share * seconds
            report = Report(news, slept)
            tune.report({REPORT: report, "done": report.is_final})

    return sleep_trial


@dataclass
class Clocks:
    """The wall clock and this process's CPU time, read as each trial is stored."""

    wall: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)


def run_job(home: Path, slots: int, n_trials: int, seconds: float) -> Clocks:
    """Run a job as `treetune.search.cluster.entrypoint` does, but for the trainable."""
    import ray
    from direct import train

    from treetune.search.cluster.job import ClusterJob
    from treetune.search.coordination.context import JobContext
    from treetune.search.coordination.coordinator import Coordinator
    from treetune.search.coordination.creation import draft_job, new_record
    from treetune.search.execution.admission import Admission, connect
    from treetune.search.execution.ray_runner import RayRunner
    from treetune.search.job.capacity import Demand
    from treetune.search.job.spec import make_spec
    from treetune.search.storage.lease import renewing_lease
    from treetune.search.storage.redis_store import RedisJobs
    from treetune.search.system.workspace import JobFolder
    from treetune.search.tracking.archive import JobArchive
    from treetune.search.tracking.runs import JobRun

    x = np.random.default_rng(0).normal(size=(8000, 12))
    table = pd.DataFrame(x).assign(y=x[:, 0] > x[:, 1])
    draft = draft_job(new_record(make_spec({"target": "y", "trials": n_trials}), "sleep", time.time()), {"data": table})
    _, template = train(draft.prepared, "treenet", {"epochs": 3})
    folder = JobFolder.spool(draft.record.id)
    draft.write_files(folder)
    draft.summary.run_id = JobRun(draft.record).schedule()
    store = RedisJobs(current_cluster(), patience=60).job("sleep")
    store.create(draft.record, draft.summary)
    clocks = Clocks()

    def archive_trial(run: JobRun, number: int) -> None:
        JobArchive(run.client, str(run.run_id), folder).put_trial(number)
        clocks.wall.append(time.perf_counter())
        clocks.cpu.append(time.process_time())

    with renewing_lease(store):
        connect(current_cluster().ray_nodes)
        demand = Demand(slots, 0.0)
        store.join_queue(demand)
        trainable = sleeper(template, seconds, slots, home / "arrived")
        runner = RayRunner(Admission(demand, store.demands_ahead), folder, home / "tune", trainable)
        context = JobContext(ClusterJob(store), folder, time.time(), archive_trial=archive_trial, mlflow_patience=600)
        Coordinator(context, runner).run()
    ray.shutdown()  # once its cluster is gone, a driver takes a minute to give up
    summary = store.read_summary()
    if summary.trials.complete != n_trials or not summary.in_mlflow:
        raise SystemExit(f"The job did not end whole: {summary.as_dict()}")
    return clocks


def main(slots: int, n_trials: int, seconds: float) -> None:
    """Print, for each window of trials, how busy the slots were and what a trial cost the coordinator."""
    with scratch_home() as home, cluster(slots), Stopwatch() as watch:
        os.environ.update(IMPATIENT_MLFLOW | offline_environment())
        os.environ["RAY_AUTH_TOKEN"] = current_cluster().ray_token  # Ray's driver takes it from nowhere else
        clocks = run_job(home, slots, n_trials + slots + 1, seconds)  # the slots stay full up to the last counted trial
    print_header("Trials", "Slots busy", "Coordinator's CPU ms a trial")
    busy = []
    for first in range(slots, n_trials, WINDOW):
        last = min(first + WINDOW, n_trials)
        busy.append((last - first) * seconds / slots / (clocks.wall[last] - clocks.wall[first]))
        cpu_ms = 1000 * (clocks.cpu[last] - clocks.cpu[first]) / (last - first)
        print_row([f"{first} to {last}", f"{busy[-1]:.0%}", cpu_ms])
    overall = (n_trials - slots) * seconds / slots / (clocks.wall[n_trials] - clocks.wall[slots])
    print(f"\nBusy from trial {slots} on: {overall:.1%}; median {statistics.median(busy):.1%}. {watch.stolen} stolen.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1064)
    parser.add_argument("--seconds", type=float, default=10.0)
    options = parser.parse_args()
    main(options.slots, options.trials, options.seconds)
