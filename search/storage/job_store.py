"""A job's durable state. Files hold it on one machine and Redis on a cluster, behind this one interface."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from treetune.inputs.errors import InputError
from treetune.search.errors import LeaseLostError
from treetune.search.job.records import JOB_FORMAT_VERSION, JobRecord, JobSummary

Document = Literal["record", "summary"]
ACTIVE_STATES = ("queued", "running")


def new_token() -> str:
    return secrets.token_hex(8)


class JobStore(ABC):
    """Only the lease's latest taker may write, so two coordinators never run one job.

    The command that creates or resumes a job takes the lease, and hands its `token` to the coordinator.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.token = new_token()

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def create(self, record: JobRecord, summary: JobSummary) -> None:
        """Also takes the lease. Raises `InputError` if the name is in use."""

    @abstractmethod
    def delete(self) -> None: ...

    @abstractmethod
    def acquire(self) -> bool:
        """Take the lease, waiting out that of a dead holder. False if a live one has it."""

    @abstractmethod
    def renew(self) -> None:
        """Raises `LeaseLostError` if another has taken the lease since."""

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def is_leased(self) -> bool: ...

    @abstractmethod
    def read_journal(self) -> list[str]: ...

    @abstractmethod
    def append_journal(self, position: int, entries: Sequence[str]) -> None:
        """`position` is the journal's length, so that a write which is sent twice lands once."""

    @abstractmethod
    def set_cancel(self, requested: bool) -> None:
        """Needs no lease."""

    @abstractmethod
    def cancel_requested(self) -> bool: ...

    @abstractmethod
    def append_log(self, text: str) -> None: ...

    @abstractmethod
    def read_log(self, offset: int = 0) -> bytes: ...

    @abstractmethod
    def _read(self, document: Document) -> bytes: ...

    @abstractmethod
    def _write(self, document: Document, text: str) -> None: ...

    def be_patient(self) -> None:  # noqa: B027 (files are never away)
        """From now on, wait for a store that is restarting."""

    def write_record(self, record: JobRecord) -> None:
        self._write("record", record.model_dump_json())

    def read_record(self) -> JobRecord:
        text = self._read("record")
        if JobRecord.format_version_of(text) > JOB_FORMAT_VERSION:
            raise InputError(f"The job {self.name!r} was made by a newer treetune. Upgrade treetune.")
        return JobRecord.model_validate_json(text)

    def write_summary(self, summary: JobSummary) -> None:
        self._write("summary", summary.model_dump_json())

    def read_summary(self) -> JobSummary:
        return JobSummary.model_validate_json(self._read("summary"))

    def status(self) -> JobSummary:
        """The summary, in the light of whether a coordinator is still there to bring it up to date."""
        attended = self.is_leased()  # first: a coordinator writes its last summary before it lets go
        summary = self.read_summary()
        if summary.state in ACTIVE_STATES and not attended:
            summary.state, summary.running = "interrupted", 0
            summary.error = (
                f"The coordinator ended before the job did. See 'treetune logs {self.name}', "
                f"and go on with 'treetune resume {self.name}'."
            )
        return summary

    def _lost(self) -> LeaseLostError:
        return LeaseLostError(f"The job {self.name!r} was taken over by another coordinator, or deleted.")
