"""The same search in the calling process, one trial after another: no Ray, no MLflow, and no job left behind."""

import contextlib
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import optuna
import pandas as pd
import torch

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
from treetune.models.registry import family_picks
from treetune.models.saved import SavedModel
from treetune.search.coordination.creation import draft_job
from treetune.search.coordination.trials import Trials
from treetune.search.errors import SearchFailedError
from treetune.search.job.records import JobRecord, Pick, TrialRecord
from treetune.search.job.spec import JobSpec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.results.picks import save_picks
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report, Rung, TrialFailure, TrialOrder, TrialResult
from treetune.workers.trial import Trial

logger = logging.getLogger(__name__)

_TORCH_STATE = threading.Lock()  # its generator and its count of threads belong to the whole process


@dataclass(frozen=True)
class Found:
    model: SavedModel
    pick: Pick
    trials: list[TrialRecord]
    warnings: list[str]


class _Pruned(Exception):  # noqa: N818 (a signal, not an error)
    pass


def search_in_process(spec: JobSpec, table: pd.DataFrame, pick: str) -> Found:
    """With `spec.trials` and no budget or latency limit, the same seed gives the same model."""
    with _as_a_worker(), tempfile.TemporaryDirectory(prefix="treetune") as scratch:
        started, folder = time.time(), JobFolder(Path(scratch, "search"))
        unread = JobRecord(treetune_version=version("treetune"), spec=spec, started=started, tracking_uri="")
        draft, store = draft_job(unread, {"data": table}), FileJobStore(folder)
        job, dataset = draft.record, draft.prepared.dataset
        store.create(job, draft.summary)
        plan = make_plan(job.spec, dataset.problem)
        if pick in family_picks() and pick not in plan.pick_plans:
            raise InputError(f"These settings leave no room for the {pick} pick. Set {pick}=True.")
        budget = Budget(started, spec.seconds, spec.trials, lanes=1, n_test_rows=0)
        trials = Trials(folder, Study(store), job, dataset.problem, plan, budget, lambda ended: None)
        while order := trials.begin():
            _run(order, dataset, trials)

        if not trials.complete:
            raise SearchFailedError(trials.why_none_finished())
        if shortfall := plan.limits.shortfall(trials.complete):
            raise SearchFailedError(shortfall)
        picks = save_picks(folder, trials.complete, dataset, None, plan.metric, plan.limits)
        if pick not in picks:
            raise SearchFailedError(plan.limits.why_pick_is_missing(pick, trials.complete))
        return Found(SavedModel.read(folder.pick(pick)), picks[pick], trials.records, draft.summary.warnings)


def _run(order: TrialOrder, dataset: Dataset, trials: Trials) -> None:
    started = time.time()

    def on_rung(rung: Rung) -> None:
        if not trials.handle_report(order.number, Report(rung, time.time() - started)):
            raise _Pruned

    outcome: TrialResult | TrialFailure
    try:
        outcome = Trial(order, dataset, on_rung).run()
    except _Pruned:
        return
    except Exception as error:  # one config's fault does not end the search
        logger.debug("Trial %d failed", order.number, exc_info=True)
        outcome = TrialFailure.of(error)
    trials.handle_report(order.number, Report(outcome, time.time() - started))


@contextlib.contextmanager
def _as_a_worker() -> Iterator[None]:
    """Torch is set up as on a worker, and the caller gets its own settings back."""
    with _TORCH_STATE, torch.random.fork_rng(devices=[]), torch.enable_grad():
        n_threads, verbosity = torch.get_num_threads(), optuna.logging.get_verbosity()
        flushed_denormals = not torch.tensor(1e-40).mul(1).item()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_num_threads(n_threads)
            torch.set_flush_denormal(flushed_denormals)
            optuna.logging.set_verbosity(verbosity)
