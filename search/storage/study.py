"""The Optuna study: the durable record of every trial, from which a resumed job goes on."""

import json
import time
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
    record: TrialRecord
    curve: tuple[CurvePoint, ...] = ()
    artifacts: dict[str, Any] = field(default_factory=dict)


class _Journal(BaseJournalBackend):
    """The lease makes this the only writer, so the store is read once and then only appended to."""

    def __init__(self, store: JobStore) -> None:
        self._store, self._entries = store, store.read_journal()

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(entry) for entry in self._entries[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        entries = [json.dumps(log, separators=(",", ":")) for log in logs]
        self._store.append_journal(len(self._entries), entries)
        self._entries += entries


class Study:
    """A trial's number is its number in the study."""

    def __init__(self, store: JobStore) -> None:
        self._storage = JournalStorage(_Journal(store))
        found = [study for study in self._storage.get_all_studies() if study.study_name == STUDY_NAME]
        if not found:
            self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], STUDY_NAME)
        self._id = self._storage.get_study_id_from_name(STUDY_NAME)

    def begin(self, proposal: Proposal) -> int:
        begun = {"family": proposal.family.public_name, "config": asdict(proposal.config), "started": time.time()}
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=proposal.params,
            distributions=proposal.distributions,
            user_attrs={"begun": begun},
        )
        return self._storage.get_trial_number_from_id(self._storage.create_new_trial(self._id, trial))

    def end(self, ended: EndedTrial) -> None:
        record = ended.record
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, record.number)
        self._storage.set_trial_user_attr(trial_id, "notes", {"curve": ended.curve, "artifacts": ended.artifacts})
        self._storage.set_trial_user_attr(trial_id, "record", record.model_dump())
        values = [record.error] if record.state == "complete" and record.error is not None else None
        self._storage.set_trial_state_values(trial_id, _STATES[record.state], values)

    def record(self, number: int) -> TrialRecord:
        """Of a trial that has ended. Needs no lease."""
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, number)
        return TrialRecord(**self._storage.get_trial_user_attrs(trial_id)["record"])

    def complete_numbers(self) -> list[int]:
        return [trial.number for trial in self._storage.get_all_trials(self._id, False, [TrialState.COMPLETE])]

    def recover(self) -> list[tuple[optuna.trial.FrozenTrial, EndedTrial]]:
        """Every trial so far. Those that a crash left running are closed first."""
        recovered = []
        for trial in self._storage.get_all_trials(self._id, deepcopy=False):
            kept = trial.user_attrs
            if "record" in kept:
                curve = tuple(map(tuple, kept["notes"]["curve"]))
                ended = EndedTrial(TrialRecord(**kept["record"]), curve, kept["notes"]["artifacts"])
            else:
                reason = "Its coordinator ended before it did."
                ended = EndedTrial(
                    TrialRecord(number=trial.number, state="failed", seconds=0.0, reason=reason, **kept["begun"])
                )
            if not trial.state.is_finished():
                self.end(ended)
            recovered.append((trial, ended))
        return recovered
