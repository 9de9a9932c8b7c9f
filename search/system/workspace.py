"""The files of jobs under `TREETUNE_HOME`."""

import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from treetune.inputs.errors import InputError

PRIVATE = 0o600  # the mode of a file that holds a secret
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def treetune_home() -> Path:
    """Return the absolute path of the folder for all that treetune keeps on this machine."""
    return Path(os.environ.get("TREETUNE_HOME") or "~/.treetune").expanduser().resolve()


def jobs_folder() -> Path:
    """Return the folder that holds a folder for each local job."""
    return treetune_home() / "jobs"


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    """Replace a file whole, so that no reader sees a part of `text`, or sees it with a wider `mode`."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.touch(mode)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_name(name: str, what: str) -> str:
    """Return `name` if it is safe in paths and keys, or else raise `InputError`. `what` is "job" or "model"."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot be the name of a {what}. Use up to 100 letters, digits, '_', '.' and '-', "
            "and start with a letter or a digit."
        )
    return name


def name_taken(name: str, where: str) -> InputError:
    """Return the error for a job's name that is in use `where`, such as "on the cluster"."""
    return InputError(f"A job called {name!r} already exists {where}. Choose another --name, or delete that job.")


@dataclass(frozen=True)
class JobFolder:
    """The place of each of a job's files."""

    path: Path

    @staticmethod
    def named(name: str) -> "JobFolder":
        """Return the folder of the local job `name`, whether or not it exists."""
        return JobFolder(jobs_folder() / check_name(name, "job"))

    @staticmethod
    def unused(name: str | None) -> "JobFolder":
        """Return the folder for a new job, without making it. By default its name is made from the time."""
        if name is None:
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        folder = JobFolder.named(name)
        if folder.path.exists():
            raise folder._taken()
        return folder

    @staticmethod
    def spool(job_id: str) -> "JobFolder":
        """Return the working copy of a job's files on a cluster's head, which is kept until MLflow has them all."""
        return JobFolder(treetune_home() / "spool" / check_name(job_id, "job"))

    def create(self) -> None:
        """Make the folder, or raise `InputError` if it exists or cannot be made."""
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
        """The folder of the encoded training data."""
        return self.path / "data"

    @property
    def samples(self) -> Path:
        """The raw rows that promotion replays."""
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
        """Return the folder of a complete trial's model."""
        return self.path / "trials" / str(number)

    def refit(self, number: int) -> Path:
        """Return the folder of the model that repeats a complete trial on all rows."""
        return self.path / "refits" / str(number)

    def backbone(self, key: str) -> Path:
        """Return the file of a pretrained backbone's weights."""
        return self.path / f"backbone-{key}.safetensors"

    def likeness(self, key: str) -> Path:
        """Return the file that says how the training images look to a backbone."""
        return self.path / f"likeness-{key}.json"

    def test_features(self, key: str) -> Path:
        """Return the file of a backbone's features of the test images, which is there until the picks are scored."""
        return self.path / f"test-features-{key}.npy"

    def pick(self, name: str) -> Path:
        """Return the folder of a pick's saved model."""
        return self.path / "picks" / name
