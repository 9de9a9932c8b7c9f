"""Child processes that leave nothing behind."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

_KILL_SECONDS = 5.0


def start_session(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], output: IO[bytes], folder: Path
) -> "subprocess.Popen[bytes]":
    """Run a module as the leader of a new session, which the terminal's Ctrl-C does not reach.

    It runs in `folder` and without that on its path, so no file of the user's can hide a library.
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


def end_session(leader: int) -> None:
    """Kill every other process in the session that `leader` began. Orphans keep their session."""
    give_up = time.monotonic() + _KILL_SECONDS
    while (members := _members(leader)) and time.monotonic() < give_up:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _members(session: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == session:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
    return members
