"""Opening MLflow's stores. MLflow can never open a SQLite file whose tables were half made."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from treetune.search.errors import ClusterError
from treetune.search.system.offline import keep_mlflow_offline, offline_environment
from treetune.search.system.relocation import SQLITE

if TYPE_CHECKING:
    from mlflow import MlflowClient


def quiet_client(uri: str) -> "MlflowClient":
    """Return a plain client for `uri`, which makes the tables of an empty database without a word."""
    keep_mlflow_offline()
    from mlflow import MlflowClient

    from treetune.search.tracking.mlflow_internals import silence_database_notes

    silence_database_notes()
    return MlflowClient(uri, uri)


def ensure_runs_database(database: Path) -> None:
    """Make the SQLite file of runs and models, unless it exists."""
    _ensure_whole(database, quiet_client)


def ensure_users_database(database: Path) -> None:
    """Make the SQLite file of a server's logins, unless it exists."""
    _ensure_whole(database, _create_user_tables)


def _ensure_whole(database: Path, create_tables: Callable[[str], object]) -> None:
    """Make the tables in a draft, which gets the file's name once they are all there."""
    database.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{database.name}.draft-"
    with FileLock(f"{database}.lock"):
        if database.exists():
            return
        for path in database.parent.iterdir():
            if path.name.startswith(prefix):  # left by a process that was killed
                shutil.rmtree(path, ignore_errors=True)
        with TemporaryDirectory(prefix=prefix, dir=database.parent) as scratch:
            draft = Path(scratch, database.name)
            create_tables(f"{SQLITE}{draft}")
            draft.replace(database)


def _create_user_tables(uri: str) -> None:
    command = [sys.executable, "-P", "-m", "mlflow.server.auth", "db", "upgrade", f"--url={uri}"]
    done = subprocess.run(command, env=offline_environment(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise ClusterError(f"MLflow's database of users could not be made: {done.stderr.strip()[-300:]}")
