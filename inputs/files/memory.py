"""How much memory this process may use: in a container, that is less than the machine has."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from treetune.inputs.errors import InputError

LIMIT_VARIABLE = "TREETUNE_MEMORY_GB"
# By the controller's name in /proc/self/cgroup, which is empty in version 2: where it is mounted, and its file.
_LIMIT_FILES = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


def memory_limit(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory, the limits of this process's control groups, and the user's limit."""
    users_limit = gigabytes_in(LIMIT_VARIABLE)
    return min([psutil.virtual_memory().total, *_group_limits(root), *([users_limit] if users_limit else [])])


def gigabytes_in(variable: str, may_be_zero: bool = False) -> int | None:
    """Return the bytes that an environment variable gives in gigabytes, or None if it is not set."""
    given = os.environ.get(variable)
    if given and not (re.fullmatch(r"\d*\.?\d+", given) and (may_be_zero or float(given))):
        least = "" if may_be_zero else " above 0"
        raise InputError(f"{variable} is a number of gigabytes{least}, such as 8, unlike {given!r}.")
    return round(float(given) * 1e9) if given else None


@cache  # a server asks for each request
def _group_limits(root: Path) -> list[int]:
    limits = [file.read_text().strip() for file in _limit_files(root) if file.exists()]
    return [int(limit) for limit in limits if limit.isdecimal()]


def _limit_files(root: Path) -> Iterator[Path]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            mount, name = _LIMIT_FILES[controller]
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / mount / folder / name for folder in (group, *group.parents))
