"""The same search in the calling process, for the estimators: no Ray, no MLflow, and no job left behind."""

import contextlib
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

from treetune.inputs.errors import InputError
from treetune.models.registry import family_picks
from treetune.models.saved import SavedModel
from treetune.search.coordination.context import Runner
from treetune.search.coordination.creation import JobDraft, draft_job
from treetune.search.coordination.provenance import record_provenance
from treetune.search.coordination.trials import Trials
from treetune.search.errors import SearchFailedError
from treetune.search.execution.serial_runner import SerialRunner
from treetune.search.job.records import GUESSING, JobRecord, Pick, TrialRecord
from treetune.search.job.spec import JobSpec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import Plan, make_plan
from treetune.search.results.picks import save_picks
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.workspace import JobFolder

_TORCH_STATE = threading.Lock()  # its generator and its count of threads belong to the whole process


@dataclass(frozen=True)
class FoundModel:
    """The pick that was asked for, and the search's warnings about its input and about that pick."""

    model: SavedModel
    pick: Pick
    warnings: list[str]


def search_in_process(spec: JobSpec, table: pd.DataFrame, pick: str) -> FoundModel:
    """Search on a table, and return one pick.

    With `spec.trials` and no budget or latency limit, the same seed gives the same model.

    Raises:
        InputError: The data or a setting is at fault.
        SearchFailedError: The search ended without that pick.
    """
    with _set_up_as_a_worker(), tempfile.TemporaryDirectory(prefix="treetune") as scratch:
        folder = JobFolder(Path(scratch, "search"))
        unread = JobRecord(treetune_version=version("treetune"), spec=spec, started=time.time(), tracking_uri="")
        draft = draft_job(unread, {"data": table})
        dataset = draft.prepared.dataset
        plan = make_plan(draft.record.spec, dataset.problem)
        if pick in family_picks() and pick not in plan.pick_plans:
            raise InputError(f"These settings leave no room for the {pick} pick. Set {pick}=True.")
        complete = _complete_trials(SerialRunner(), draft, plan, folder)
        picks = save_picks(folder, complete, dataset, None, plan.metric, plan.limits, plan.refit)
        if pick not in picks:
            raise SearchFailedError(plan.limits.shortfall(complete) or plan.limits.why_pick_is_missing(pick, complete))
        record_provenance(folder, draft.record, draft.summary.model_copy(update={"picks": picks}), dataset, None)
        poor = [f"The model {GUESSING}, on its validation rows."] if draft.summary.is_guessing(picks[pick]) else []
        return FoundModel(SavedModel.read(folder.pick(pick)), picks[pick], [*draft.summary.warnings, *poor])


def _complete_trials(runner: Runner, draft: JobDraft, plan: Plan, folder: JobFolder) -> list[TrialRecord]:
    """Run the job's trials, with their models stored in `folder`, and return the complete ones."""
    record = draft.record
    dataset = draft.prepared.dataset
    store = FileJobStore(folder)
    store.create(record, draft.summary)
    budget = Budget(record.started, record.spec.seconds, record.spec.trials, runner.n_lanes, n_test_rows=0)
    trials = Trials(folder, Study(store), record, dataset, plan, budget, lambda ended: None)
    runner.run(trials, dataset, plan, record, lambda: None)
    if not trials.complete:
        raise SearchFailedError(trials.why_none_finished())
    return trials.complete


@contextlib.contextmanager
def _set_up_as_a_worker() -> Iterator[None]:
    """Set torch up as on a worker, and give the caller its own settings back."""
    with _TORCH_STATE, torch.random.fork_rng(devices=[]), torch.enable_grad():
        n_threads = torch.get_num_threads()
        verbosity = optuna.logging.get_verbosity()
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
