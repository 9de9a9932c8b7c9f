"""How much memory this process may use: in a container, that is less than the machine has."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# By the controller's name in /proc/self/cgroup, which is empty in version 2: where it is mounted, and its file.
_LIMIT_FILES = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


def memory_limit(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory and the limits of the control groups that hold this process."""
    limits = [file.read_text().strip() for file in _limit_files(root) if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def _limit_files(root: Path) -> Iterator[Path]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            mount, name = _LIMIT_FILES[controller]
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / mount / folder / name for folder in (group, *group.parents))
