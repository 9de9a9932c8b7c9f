"""Servers that outlive the command that starts them, and are later stopped by their ids alone."""

import contextlib
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from treetune.search.errors import ClusterError
from treetune.search.system.processes import birth, end_session, session_members
from treetune.search.system.redaction import redacted
from treetune.search.system.servers import wait_until
from treetune.search.system.workspace import write_atomically

_GRACE_SECONDS = 5.0
_BIRTH_JITTER = 0.02
_BOOT_TIME_JITTER = 30.0  # it is worked out from the clock, which may be set


@dataclass(frozen=True)
class Daemon:
    """A server's first process, which leads a session of its own, told from later ones by `born` and `booted`."""

    pid: int
    born: float
    booted: float
    scratch: str = ""
    """Removed with it."""

    def is_alive(self) -> bool:
        """Say whether the first process still runs."""
        return any(process.pid == self.pid for process in self.processes())

    def runs_outside(self, folder: Path) -> bool:
        """Say whether the first process still runs, and was not started in `folder`."""
        try:
            process = psutil.Process(self.pid)
            is_same = abs(birth(process) - self.born) <= _BIRTH_JITTER and process.status() != psutil.STATUS_ZOMBIE
            return is_same and not Path(process.cwd()).is_relative_to(folder.resolve())
        except psutil.Error:
            return False

    def processes(self) -> list[psutil.Process]:
        """List its processes, also once the first is dead. While any is left, no other can get its id."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if abs(birth(psutil.Process(self.pid)) - self.born) > _BIRTH_JITTER:
                return []
        return session_members(self.pid) if abs(psutil.boot_time() - self.booted) < _BOOT_TIME_JITTER else []

    def stop(self) -> None:
        """Ask it to end, and then kill whatever is left of it."""
        members = self.processes()
        descendants = []
        for process in members:
            with contextlib.suppress(psutil.Error):
                descendants += process.children(recursive=True)  # Ray gives a job's driver a session of its own
                if process.pid == self.pid:
                    process.terminate()
        give_up = time.monotonic() + _GRACE_SECONDS
        while self.is_alive() and time.monotonic() < give_up:
            time.sleep(0.1)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if members:
            end_session(self.pid)
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)


@dataclass(frozen=True)
class Daemons:
    """The servers that are recorded in `folder`, each as NAME.pid beside its NAME.log."""

    folder: Path

    def all(self) -> dict[str, Daemon]:
        """Return them by name, alive or not. In a copy of the folder, those that run in the original are left out."""
        return {name: daemon for name, daemon in self._recorded().items() if not daemon.runs_outside(self.folder)}

    def are_copied(self) -> bool:
        """Say whether any was started from another folder, of which this is a copy."""
        return any(daemon.runs_outside(self.folder) for daemon in self._recorded().values())

    def _recorded(self) -> dict[str, Daemon]:
        return {path.stem: Daemon(**json.loads(path.read_text())) for path in sorted(self.folder.glob("*.pid"))}

    def is_alive(self, name: str) -> bool:
        """Say whether a server of this name runs."""
        daemon = self.all().get(name)
        return daemon is not None and daemon.is_alive()

    def start(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], scratch: Path | None = None
    ) -> None:
        """Start a server in place of any of this name. `scratch` is a folder to remove with it."""
        self.stop(name)  # what a crash has left
        with self._log(name).open("wb") as log:
            process = subprocess.Popen(
                command,
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        daemon = Daemon(process.pid, birth(psutil.Process(process.pid)), psutil.boot_time(), str(scratch or ""))
        write_atomically(self.folder / f"{name}.pid", json.dumps(asdict(daemon)))

    def wait(self, name: str, is_ready: Callable[[], bool]) -> None:
        """Wait until `is_ready`, or raise a `ClusterError` with the last line of the server's log."""
        if not wait_until(is_ready, lambda: self.is_alive(name)):
            lines = self._log(name).read_text(errors="replace").strip().splitlines() or ["It printed nothing."]
            raise ClusterError(f"{name} did not start: {redacted(lines[-1])[:300]} Its log is {self._log(name)}.")

    def has_printed(self, name: str, text: str) -> bool:
        """Say whether `text` is in the server's log."""
        return text in self._log(name).read_text(errors="replace")

    def stop(self, name: str) -> None:
        """Stop the server of this name, if there is one, and forget it."""
        daemon = self.all().get(name)
        if daemon:
            daemon.stop()
            (self.folder / f"{name}.pid").unlink()

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"
