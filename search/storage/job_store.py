"""A job's durable state. Files hold it on one machine and Redis on a cluster, behind this one interface."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Literal

from treetune.inputs.errors import InputError
from treetune.search.errors import LeaseLostError
from treetune.search.job.records import JOB_FORMAT_VERSION, JobRecord, JobSummary
from treetune.search.storage.locks import RequireLock

Document = Literal["record", "summary"]
ACTIVE_STATES = ("queued", "running")


class JobStore(ABC):
    """One job's record, summary, journal, log and lease.

    Only the lease's latest taker may write, so two coordinators never run one job. The command that creates or
    resumes a job takes the lease, and hands its `token` to the coordinator.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.token = secrets.token_hex(8)

    @abstractmethod
    def exists(self) -> bool:
        """Say whether there is a job of this name."""

    @abstractmethod
    def create(self, record: JobRecord, summary: JobSummary) -> None:
        """Store a new job and take its lease, or raise an `InputError` if the name is in use."""

    @abstractmethod
    def delete(self) -> None:
        """Remove all that is stored, which frees the name."""

    @abstractmethod
    def locking(self) -> AbstractContextManager[RequireLock]:
        """Wait until no other command promotes, deletes or resumes the job, and keep them from it meanwhile."""

    @abstractmethod
    def acquire(self) -> bool:
        """Take the lease, waiting out that of a dead holder. Return False if a live one has it."""

    @abstractmethod
    def renew(self) -> None:
        """Extend the lease, or raise `LeaseLostError` if another has taken it since."""

    @abstractmethod
    def release(self) -> None:
        """Give up the lease, if this store still has it."""

    @abstractmethod
    def is_leased(self) -> bool:
        """Say whether anyone holds the lease."""

    @abstractmethod
    def read_journal(self) -> list[str]:
        """Return the entries of the study's journal, oldest first."""

    @abstractmethod
    def append_journal(self, position: int, entries: Sequence[str]) -> None:
        """Add entries to the journal. `position` is its length, so that a write which is sent twice lands once."""

    @abstractmethod
    def set_cancel(self, requested: bool) -> None:
        """Ask the coordinator to stop, or take that back. It needs no lease."""

    @abstractmethod
    def cancel_requested(self) -> bool:
        """Say whether the coordinator has been asked to stop."""

    @abstractmethod
    def append_log(self, text: str) -> None:
        """Add to the job's log."""

    @abstractmethod
    def read_log(self, offset: int = 0) -> bytes:
        """Return the job's log from byte `offset` on."""

    @abstractmethod
    def _read(self, document: Document) -> bytes: ...

    @abstractmethod
    def _write(self, document: Document, text: str) -> None: ...

    def be_patient(self) -> None:  # noqa: B027 (files are never away)
        """Wait from now on for a store that is restarting."""

    def write_record(self, record: JobRecord) -> None:
        """Replace the job's record."""
        self._write("record", record.model_dump_json())

    def read_record(self) -> JobRecord:
        """Return the job's record, or raise an `InputError` if its format is newer than this treetune."""
        text = self._read("record")
        if JobRecord.format_version_of(text) > JOB_FORMAT_VERSION:
            raise InputError(f"The job {self.name!r} was made by a newer treetune. Upgrade treetune.")
        return JobRecord.model_validate_json(text)

    def write_summary(self, summary: JobSummary) -> None:
        """Replace the job's summary."""
        self._write("summary", summary.model_dump_json())

    def read_summary(self) -> JobSummary:
        """Return the summary as it was last written."""
        return JobSummary.model_validate_json(self._read("summary"))

    def status(self) -> JobSummary:
        """Return the summary, in the light of whether a coordinator is still there to bring it up to date."""
        has_coordinator = self.is_leased()  # first: a coordinator writes its last summary before it lets go
        summary = self.read_summary()
        if summary.state in ACTIVE_STATES and not has_coordinator:
            summary.state = "interrupted"
            summary.running = 0
            summary.error = (
                f"The coordinator ended before the job did. See 'treetune logs {self.name}', "
                f"and go on with 'treetune resume {self.name}'."
            )
        return summary

    def require_whole(self) -> JobSummary:
        """Return the status, or raise an `InputError` if the job has been deleted, wholly or in part."""
        if not self.exists():
            raise InputError(f"The job {self.name!r} has just been deleted.")
        summary = self.status()
        if summary.is_partly_deleted:
            raise InputError(str(summary.error))
        return summary

    def _lease_lost_error(self) -> LeaseLostError:
        return LeaseLostError(f"The job {self.name!r} was taken over by another coordinator, or deleted.")
