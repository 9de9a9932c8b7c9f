"""Whether the coordinator keeps a large cluster busy, with trials that only sleep. See docs/benchmarks.md."""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Stopwatch, cluster, print_header, print_row, scratch_home

from treetune.search.system.addresses import current_cluster
from treetune.search.system.offline import IMPATIENT_MLFLOW, offline_environment

WINDOW = 250


def sleeper(heat: Any, result: Any, seconds: float, slots: int, arrived: Path) -> Any:
    """Make a worker that sleeps through each order, and then sends a real heat or result with noise in its error.

    The first wave waits until every worker's process has started, which on a few cores takes a minute.
    """
    from treetune.workers.lane import LaneWorker
    from treetune.workers.messages import Rung, TrialFailure

    arrived.mkdir()

    class Sleeper(LaneWorker):
        def prepare(self, order: Any) -> None:
            (arrived / str(order.number)).touch()
            while len(list(arrived.iterdir())) < slots:
                time.sleep(0.5)
            time.sleep(seconds * order.number / slots)

        def train(self, order: Any, on_rung: Callable[[Any], None]) -> Any:
            is_raced = order.is_heat or order.earlier is not None
            for step in range(3):
                time.sleep(seconds / 3)
                if step < 2 and not is_raced:
                    on_rung(Rung(step, 0.5, 1, ()))
            error = 0.3 + 0.1 * float(np.random.default_rng(order.seed).random())
            if order.precedent is not None:
                return TrialFailure("A sleeper refits nothing.")
            if order.is_heat:
                return replace(heat, standing=replace(heat.standing, error=error))
            return replace(result, scores=result.scores | {"log_loss": error})

    return Sleeper


@dataclass
class Clocks:
    """The wall clock, this process's CPU time and that of its main thread, read as each lane is freed."""

    readings: list[tuple[float, float, float]] = field(default_factory=list)
    n_waiting: int = 0
    """The most complete trials that waited for their upload."""

    def watch(self, trials: Any, n_stints: int, stop: Callable[[], object]) -> None:
        handle_report = trials.handle_report

        def handle_and_read(number: int, report: Any) -> bool:
            if report.is_final and len(self.readings) <= n_stints:
                self.readings.append((time.perf_counter(), time.process_time(), time.thread_time()))
                self.n_waiting = max(self.n_waiting, len(trials._archiving))
                if len(self.readings) > n_stints:
                    stop()
            return handle_report(number, report)

        trials.handle_report = handle_and_read


def run_job(home: Path, slots: int, n_stints: int, seconds: float, is_raced: bool) -> tuple[Clocks, str]:
    """Run a job as `treetune.search.cluster.entrypoint` does, but for its workers. Return also how it ended."""
    import ray

    from treetune.models.treenet.config import TreeNetConfig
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
    from treetune.workers.messages import TrialOrder
    from treetune.workers.trial import Trial

    x = np.random.default_rng(0).normal(size=(8000, 12))
    table = pd.DataFrame(x).assign(y=x[:, 0] > x[:, 1])
    limit = {"budget": "2h"} if is_raced else {"trials": 10 * n_stints}
    spec = make_spec({"target": "y", "families": "treenet", **limit})
    draft = draft_job(new_record(spec, "sleep", time.time()), {"data": table})
    order = TrialOrder(0, "treenet", TreeNetConfig(epochs=1, width=64), "log_loss", seed=0)
    # A heat that would add to the results' blend, so that the usual share of them goes on.
    heat = Trial(
        replace(order, config=TreeNetConfig(epochs=5, width=64), is_heat=True), draft.prepared.dataset
    ).carry_out()
    result = Trial(order, draft.prepared.dataset).run()
    folder = JobFolder.spool(draft.record.id)
    draft.write_files(folder)
    draft.summary.run_id = JobRun(draft.record).schedule()
    store = RedisJobs(current_cluster(), patience=60).job("sleep")
    store.create(draft.record, draft.summary)
    clocks = Clocks()

    def archive_trial(run: JobRun, number: int) -> None:
        JobArchive(run.client, str(run.run_id), folder).put_trial(number)

    with renewing_lease(store):
        connect(current_cluster().ray_nodes)
        demand = Demand(slots, 0.0)
        store.join_queue(demand)
        worker_type = sleeper(heat, result, seconds, slots, home / "arrived")
        runner = RayRunner(Admission(demand, store.demands_ahead), folder, worker_type)
        context = JobContext(ClusterJob(store), folder, time.time(), archive_trial=archive_trial, mlflow_patience=600)
        coordinator = Coordinator(context, runner)
        clocks.watch(coordinator._trials, n_stints, lambda: store.set_cancel(True))
        coordinator.run()
    lag = time.perf_counter() - clocks.readings[-1][0]
    ray.shutdown()  # once its cluster is gone, a driver takes a minute to give up
    summary = store.read_summary()
    if summary.state != "cancelled" or summary.error or not summary.in_mlflow:
        raise SystemExit(f"The job did not end whole: {summary.as_dict()}")
    return clocks, f"{summary.trials.complete} trials are complete. MLflow had all {lag:.0f} s after the last one."


def main(slots: int, n_stints: int, seconds: float, is_raced: bool) -> None:
    """Print, for each window of stints and for all, how busy the slots were and what one cost the coordinator."""
    with scratch_home() as home, cluster(slots), Stopwatch() as watch:
        os.environ.update(IMPATIENT_MLFLOW | offline_environment())
        os.environ["RAY_AUTH_TOKEN"] = current_cluster().ray_token  # Ray's driver takes it from nowhere else
        clocks, ending = run_job(home, slots, slots + n_stints, seconds, is_raced)
    print_header("Stints", "Slots busy", "CPU ms a stint", "Of those, in the lanes' loop")
    windows = [(first, min(first + WINDOW, n_stints)) for first in range(0, n_stints, WINDOW)]
    for first, last in [*windows, (0, n_stints)]:
        wall, cpu, loop = np.subtract(clocks.readings[slots + last], clocks.readings[slots + first]) / (last - first)
        print_row([f"{first} to {last}", f"{seconds / slots / wall:.1%}", 1000 * cpu, 1000 * loop])
    print(f"\nAt most {clocks.n_waiting} trials waited for their upload. {ending} {watch.stolen} stolen.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1000, help="how many stints are counted")
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--raced", action="store_true", help="against the clock, with heats, and not by a count")
    options = parser.parse_args()
    main(options.slots, options.trials, options.seconds, options.raced)
