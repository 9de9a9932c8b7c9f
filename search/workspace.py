"""The files of jobs under `TREETUNE_HOME`."""

import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from treetune.inputs.errors import InputError, unknown_name
from treetune.search.records import JOB_FORMAT_VERSION, JobRecord, JobSummary

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def treetune_home() -> Path:
    return Path(os.environ.get("TREETUNE_HOME") or "~/.treetune").expanduser().resolve()


def check_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot be the name of a {what}. Use up to 100 letters, digits, '_', '.' and '-', "
            "and start with a letter or a digit."
        )
    return name


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @staticmethod
    def named(name: str) -> "JobFolder":
        return JobFolder(treetune_home() / "jobs" / check_name(name, "job"))

    @staticmethod
    def unused(name: str | None) -> "JobFolder":
        folder = JobFolder.named(f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}" if name is None else name)
        if folder.path.exists():
            raise folder._taken()
        return folder

    @staticmethod
    def existing(name: str) -> "JobFolder":
        folder = JobFolder.named(name)
        if not folder._summary_file.exists():
            known = sorted(path.parent.name for path in folder.path.parent.glob("*/summary.json"))
            raise unknown_name(f"job in {treetune_home()} called", name, known)
        return folder

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            raise self._taken() from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be made: {error.strerror}. Set TREETUNE_HOME.") from error

    def _taken(self) -> InputError:
        return InputError(f"A job called {self.name!r} already exists in {self.path.parent}. Choose another --name.")

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def dataset(self) -> Path:
        return self.path / "data"

    @property
    def test_data(self) -> Path:
        return self.path / "test"

    @property
    def journal(self) -> Path:
        return self.path / "study.journal"

    @property
    def log(self) -> Path:
        return self.path / "coordinator.log"

    @property
    def _summary_file(self) -> Path:
        return self.path / "summary.json"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / str(number)

    def backbone(self, key: str) -> Path:
        return self.path / f"backbone-{key}.safetensors"

    def pick(self, name: str) -> Path:
        return self.path / "picks" / name

    def write_record(self, record: JobRecord) -> None:
        write_atomically(self.path / "job.json", record.model_dump_json())

    def read_record(self) -> JobRecord:
        record = JobRecord.model_validate_json((self.path / "job.json").read_bytes())
        if record.format_version > JOB_FORMAT_VERSION:
            raise InputError(f"The job {self.name!r} was made by a newer treetune. Upgrade treetune.")
        return record

    def write_summary(self, summary: JobSummary) -> None:
        write_atomically(self._summary_file, summary.model_dump_json())

    def read_summary(self) -> JobSummary:
        return JobSummary.model_validate_json(self._summary_file.read_bytes())

    def request_cancel(self) -> None:
        (self.path / "cancel").touch()

    @property
    def cancel_requested(self) -> bool:
        return (self.path / "cancel").exists()
