"""The Optuna study: the durable record of every trial, from which a resumed job goes on."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import TrialState

from treetune.search.job.records import TrialRecord
from treetune.search.sampling.proposal import Proposal
from treetune.search.storage.job_store import JobStore
from treetune.workers.messages import CurvePoint

STUDY_NAME = "job"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class EndedTrial:
    """A trial's record, with its learning curve and its JSON documents by file name."""

    record: TrialRecord
    curve: tuple[CurvePoint, ...] = ()
    artifacts: dict[str, Any] = field(default_factory=dict)


class _Journal(BaseJournalBackend):
    """Optuna's journal in a `JobStore`. The lease makes this the only writer, so the store is read only once."""

    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._entries = store.read_journal()
        self._n_stored = len(self._entries)
        self._is_deferring = False

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(entry) for entry in self._entries[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        entries = [json.dumps(log, separators=(",", ":")) for log in logs]
        if not self._is_deferring:
            self._store.append_journal(self._n_stored, self._entries[self._n_stored :] + entries)
            self._n_stored = len(self._entries) + len(entries)
        self._entries += entries

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Let the block's entries reach the store with the next one after it, since each write waits for a disk."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False


class Study:
    """A job's trials, as an Optuna study in its store. A trial's number is its number in the study."""

    def __init__(self, store: JobStore) -> None:
        self._journal = _Journal(store)
        self._storage = JournalStorage(self._journal)
        found = [study for study in self._storage.get_all_studies() if study.study_name == STUDY_NAME]
        if not found:
            self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], STUDY_NAME)
        self._id = self._storage.get_study_id_from_name(STUDY_NAME)

    def begin(self, proposal: Proposal) -> int:
        """Record a trial as running, and return its number."""
        begun = {"family": proposal.family.public_name, "config": asdict(proposal.config), "started": time.time()}
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=proposal.params,
            distributions=proposal.distributions,
            user_attrs={"begun": begun},
        )
        return self._storage.get_trial_number_from_id(self._storage.create_new_trial(self._id, trial))

    def end(self, ended: EndedTrial) -> None:
        """Record how a trial ended."""
        record = ended.record
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, record.number)
        with self._journal.deferring():
            self._storage.set_trial_user_attr(trial_id, "notes", {"curve": ended.curve, "artifacts": ended.artifacts})
            self._storage.set_trial_user_attr(trial_id, "record", record.model_dump())
        values = [record.error] if record.state == "complete" and record.error is not None else None
        self._storage.set_trial_state_values(trial_id, _STATES[record.state], values)

    def record(self, number: int) -> TrialRecord:
        """Return the record of a trial that has ended. It needs no lease."""
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, number)
        return TrialRecord(**self._storage.get_trial_user_attrs(trial_id)["record"])

    def complete_numbers(self) -> list[int]:
        """List the numbers of the complete trials."""
        return [trial.number for trial in self._storage.get_all_trials(self._id, False, [TrialState.COMPLETE])]

    def complete_records(self) -> list[TrialRecord]:
        """List the records of the complete trials. It needs no lease."""
        return list(map(self.record, self.complete_numbers()))

    def recover(self) -> list[tuple[optuna.trial.FrozenTrial, EndedTrial]]:
        """Return every trial so far, after closing those that a crash left running."""
        recovered = []
        for trial in self._storage.get_all_trials(self._id, deepcopy=False):
            ended = _as_ended(trial)
            if not trial.state.is_finished():
                self.end(ended)
            recovered.append((trial, ended))
        return recovered


def _as_ended(trial: optuna.trial.FrozenTrial) -> EndedTrial:
    """Return what was recorded of a trial, or a failure for one that a crash left running."""
    stored = trial.user_attrs
    if "record" not in stored:
        reason = "Its coordinator ended before it did."
        return EndedTrial(
            TrialRecord(number=trial.number, state="failed", seconds=0.0, reason=reason, **stored["begun"])
        )
    curve = tuple(map(tuple, stored["notes"]["curve"]))
    return EndedTrial(TrialRecord(**stored["record"]), curve, stored["notes"]["artifacts"])
