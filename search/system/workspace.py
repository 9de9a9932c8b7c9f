"""The files of jobs under `TREETUNE_HOME`."""

import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from treetune.inputs.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def treetune_home() -> Path:
    return Path(os.environ.get("TREETUNE_HOME") or "~/.treetune").expanduser().resolve()


def jobs_folder() -> Path:
    return treetune_home() / "jobs"


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.touch(mode)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot be the name of a {what}. Use up to 100 letters, digits, '_', '.' and '-', "
            "and start with a letter or a digit."
        )
    return name


def name_taken(name: str, where: str) -> InputError:
    return InputError(f"A job called {name!r} already exists {where}. Choose another --name, or delete that job.")


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @staticmethod
    def named(name: str) -> "JobFolder":
        return JobFolder(jobs_folder() / check_name(name, "job"))

    @staticmethod
    def unused(name: str | None) -> "JobFolder":
        folder = JobFolder.named(f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}" if name is None else name)
        if folder.path.exists():
            raise folder._taken()
        return folder

    @staticmethod
    def spool(job_id: str) -> "JobFolder":
        """On a cluster's head: a working copy of the job's files, kept until MLflow has them all."""
        return JobFolder(treetune_home() / "spool" / check_name(job_id, "job"))

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            raise self._taken() from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be made: {error.strerror}. Set TREETUNE_HOME.") from error

    def _taken(self) -> InputError:
        return name_taken(self.name, f"in {self.path.parent}")

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def dataset(self) -> Path:
        return self.path / "data"

    @property
    def samples(self) -> Path:
        return self.dataset / "samples.json"

    @property
    def test_data(self) -> Path:
        return self.path / "test"

    @property
    def log(self) -> Path:
        return self.path / "coordinator.log"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / str(number)

    def backbone(self, key: str) -> Path:
        return self.path / f"backbone-{key}.safetensors"

    def pick(self, name: str) -> Path:
        return self.path / "picks" / name
