"""A file or folder that all nodes can reach: by a URI, or by a path that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import urlsplit

from pyarrow import fs

from treetune.inputs.errors import InputError
from treetune.search.job.remote_data import check_uri, is_uri, shown

SHARING = "Every node must reach it: use a shared file system, or a URI such as s3://."


@dataclass(frozen=True)
class Place:
    """Where data lies.

    Args:
        address: A URI or an absolute path.
        name: What the user called it.
    """

    address: str
    name: str

    @classmethod
    def named(cls, given: str | Path) -> Self:
        """Take a path or a URI as a user gives it."""
        if not is_uri(given):
            path = Path(given).expanduser()
            return cls(str(path.absolute()), str(path))
        check_uri(str(given))
        if urlsplit(str(given)).scheme.startswith("http"):
            raise InputError(f"{shown(str(given))} is on the web, where files cannot be listed or written. {SHARING}")
        return cls(str(given), shown(str(given)).rstrip("/"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Place, (self.address, self.name)  # each node opens it with its own credentials

    @cached_property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        system, path = (
            fs.FileSystem.from_uri(self.address) if is_uri(self.address) else (fs.LocalFileSystem(), self.address)
        )
        return system, path.rstrip("/")

    @property
    def system(self) -> fs.FileSystem:
        return self._opened[0]

    def path(self, inside: str = "") -> str:
        """Return the path in `system` of a file inside this folder, or without one of this place itself."""
        return str(PurePosixPath(self._opened[1], inside))

    def shown(self, inside: str = "") -> str:
        """Return what messages and answers call that file."""
        return f"{self.name}/{inside}" if inside else self.name

    def holds(self, inside: str = "") -> bool:
        """Tell whether that file or folder exists."""
        return bool(self.system.get_file_info(self.path(inside)).type != fs.FileType.NotFound)

    def sizes(self) -> dict[str, int]:
        """Return the size of each file at any depth, by its path inside. A place that is a file has only ""."""
        own = self.system.get_file_info(self.path())
        if own.type != fs.FileType.Directory:
            return {"": own.size} if own.is_file else {}
        entries = self.system.get_file_info(fs.FileSelector(self.path(), recursive=True))
        return {entry.path.removeprefix(f"{self.path()}/"): entry.size for entry in entries if entry.is_file}

    @contextmanager
    def being(self, verb: str, inside: str = "") -> Iterator[None]:
        """Turn a failure while a file is "read" or "written" into an `InputError` that names it."""
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError) as error:
            remedy = f" {SHARING}" if isinstance(error, FileNotFoundError) else ""
            cause = str(error).replace(self.address, self.name).rstrip(".")
            raise InputError(f"{self.shown(inside)} cannot be {verb}: {cause}.{remedy}") from None
