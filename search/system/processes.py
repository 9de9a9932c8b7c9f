"""Child processes that leave nothing behind."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from treetune.inputs.errors import InputError

SCRATCH_VARIABLE = "TREETUNE_SCRATCH"
_KILL_SECONDS = 5.0
_LONGEST_TEMP_PATH = 20


def short_scratch() -> Path:
    """Make a private folder for Ray, whose sockets lie below it. A socket's path has 107 bytes at most."""
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="treetune", dir=None if is_short else "/tmp"))


def start_session(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], output: IO[bytes], folder: Path
) -> "subprocess.Popen[bytes]":
    """Run a module as the leader of a new session, which the terminal's Ctrl-C does not reach.

    It runs in `folder` and without that on its path, so no file of the user's can hide a library.

    Args:
        module: As `python -m` takes it.
        arguments: The module's. Other users can read them.
        environment: All of the child's variables.
        output: Takes its stdout and stderr. Its stdin is a pipe.
        folder: Its working folder.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=environment,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def start_tethered(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], output: IO[bytes], folder: Path
) -> "subprocess.Popen[bytes]":
    """Do as `start_session`, for a session that ends when this process does.

    It then also removes the folder that `environment` may name as `SCRATCH_VARIABLE`.
    """
    return start_session("treetune.search.system.tethered", [module, *arguments], environment, output, folder)


def birth(process: psutil.Process) -> float:
    """Return when a process began, which tells it from a later one with its id.

    It counts from boot, since the clock may be set.
    """
    return round(process.create_time() - psutil.boot_time(), 2)


def end_session(leader: int) -> None:
    """Kill every other process in the session that `leader` began. Orphans keep their session."""
    give_up = time.monotonic() + _KILL_SECONDS
    while (members := session_members(leader)) and time.monotonic() < give_up:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def session_members(session: int) -> list[psutil.Process]:
    """List the live processes of a session, apart from this one."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == session:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
    return members


def require_posix() -> None:
    """Refuse Windows, which lacks the sessions and signals by which treetune's processes are ended."""
    if platform.system() == "Windows":
        raise InputError(
            "treetune does not run on Windows itself. Install it in WSL ('wsl --install'), and run it there."
        )
