"""A job's state as files in its folder."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import psutil
from filelock import FileLock

from treetune.search.job.records import JobRecord, JobSummary
from treetune.search.storage.job_store import Document, JobStore
from treetune.search.storage.locks import RequireLock, file_lock, home_locks
from treetune.search.system.processes import birth
from treetune.search.system.relocation import adopt_home_store, home_store, may_be_a_former_home_store, was_home_store
from treetune.search.system.workspace import JobFolder, jobs_folder, write_atomically

_FILES = {"record": "job.json", "summary": "summary.json"}
_DELETED = ".deleted-"
_RESERVE_BYTES = 2**20
_FULL_DISK_BYTES = 8 * _RESERVE_BYTES


def local_job_names() -> list[str]:
    """List the names of the jobs under `TREETUNE_HOME`."""
    return sorted(path.parent.name for path in jobs_folder().glob(f"[!.]*/{_FILES['summary']}"))


class FileJobStore(JobStore):
    """A `JobStore` in the job's folder. The lease names a process and ends with it, so none is ever waited out."""

    def __init__(self, folder: JobFolder) -> None:
        super().__init__(folder.name)
        self.folder = folder
        self._lease = folder.path / "lease.json"
        self._journal = folder.path / "study.journal"
        self._cancel = folder.path / "cancel"
        self._reserve = folder.path / "reserve"

    def exists(self) -> bool:
        return (self.folder.path / _FILES["summary"]).exists()

    def create(self, record: JobRecord, summary: JobSummary) -> None:
        self.folder.create()
        self.acquire()
        self.write_record(record)
        self.write_summary(summary)

    def delete(self) -> None:
        # Renamed first, so that a process which is killed leaves either the job or none of it.
        self.folder.path.rename(self.folder.path.with_name(f"{_DELETED}{self.token}"))
        for deleted in self.folder.path.parent.glob(f"{_DELETED}*"):
            shutil.rmtree(deleted, ignore_errors=True)

    def locking(self) -> AbstractContextManager[RequireLock]:
        return file_lock(home_locks() / f"job-{self.name}", f"the job {self.name!r}")

    def acquire(self) -> bool:
        with self._locked():
            if self.is_leased():
                return False
            self._hold(psutil.Process())
        return True

    def renew(self) -> None:
        self._check_lease()
        with self._locked():
            if self._check_lease().get("pid") != os.getpid():
                self._hold(psutil.Process())
                self._reserve.write_bytes(bytes(_RESERVE_BYTES))

    def release(self) -> None:
        self._reserve.unlink(missing_ok=True)
        with self._locked():
            if self._read_lease().get("token") == self.token:
                self._hold(None)

    def is_leased(self) -> bool:
        lease = self._read_lease()
        try:
            holder = psutil.Process(lease["pid"])
            return birth(holder) == lease["started"] and holder.status() != psutil.STATUS_ZOMBIE
        except (KeyError, psutil.NoSuchProcess):
            return False

    def status(self) -> JobSummary:
        """Return the status, and name a full disk, which a coordinator may have had no room left to record."""
        summary = super().status()
        if summary.state == "interrupted" and shutil.disk_usage(self.folder.path).free < _FULL_DISK_BYTES:
            summary.error = (
                f"The disk is full, under {self.folder.path}. Free some space, "
                f"and go on with 'treetune resume {self.name}'."
            )
        return summary

    def read_record(self) -> JobRecord:
        """Return the record, with the home's store where that now is."""
        record = super().read_record()
        return record.model_copy(update={"tracking_uri": self._present_store(record.tracking_uri)})

    def read_summary(self) -> JobSummary:
        summary = super().read_summary()
        summary.tracking_uri = self._present_store(summary.tracking_uri)
        return summary

    def read_journal(self) -> list[str]:
        """Return the whole lines. A last one without its end was cut off by a crash or a full disk."""
        return self._journal.read_text().split("\n")[:-1] if self._journal.exists() else []

    def append_journal(self, position: int, entries: Sequence[str]) -> None:
        self._check_lease()
        with self._journal.open("a+b") as journal:
            size = journal.seek(0, os.SEEK_END)
            is_cut_off = size and os.pread(journal.fileno(), 1, size - 1) != b"\n"
            if is_cut_off:
                journal.truncate(sum(len(line.encode()) + 1 for line in self.read_journal()))
            journal.write("".join(f"{entry}\n" for entry in entries).encode())
            journal.flush()
            os.fsync(journal.fileno())

    def set_cancel(self, requested: bool) -> None:
        if requested:
            self._cancel.touch()
        else:
            self._cancel.unlink(missing_ok=True)

    def cancel_requested(self) -> bool:
        return self._cancel.exists()

    def append_log(self, text: str) -> None:
        with self.folder.log.open("a", encoding="utf-8") as log:
            log.write(text)

    def read_log(self, offset: int = 0) -> bytes:
        if not self.folder.log.exists():
            return b""
        with self.folder.log.open("rb") as log:
            log.seek(offset)
            return log.read()

    def _read(self, document: Document) -> bytes:
        return (self.folder.path / _FILES[document]).read_bytes()

    def _write(self, document: Document, text: str) -> None:
        self._check_lease()
        try:
            write_atomically(self.folder.path / _FILES[document], text)
        except OSError:
            if self._reserve.exists():  # giving it up leaves room to record that the disk is full
                self._reserve.unlink()
                write_atomically(self.folder.path / _FILES[document], text)
            raise

    def _present_store(self, recorded: str) -> str:
        if not may_be_a_former_home_store(recorded):
            return recorded
        has_moved = super().read_record().uses_home_store
        if has_moved is None:
            has_moved = was_home_store(recorded, self.name, super().read_summary().run_id)
        if not has_moved:
            return recorded
        adopt_home_store()  # the caller may open it by MLflow's own means
        return home_store()

    def _locked(self) -> FileLock:
        return FileLock(self._lease.with_suffix(".lock"))

    def _read_lease(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._lease.read_bytes()))
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return {}

    def _check_lease(self) -> dict[str, Any]:
        lease = self._read_lease()
        if lease.get("token") != self.token:
            raise self._lease_lost_error()
        return lease

    def _hold(self, holder: psutil.Process | None) -> None:
        held = {"pid": holder.pid, "started": birth(holder)} if holder else {}
        write_atomically(self._lease, json.dumps({"token": self.token, **held}))
