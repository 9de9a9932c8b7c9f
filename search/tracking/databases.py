"""Opening MLflow's stores. MLflow can never open a SQLite file whose tables were half made."""

import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from treetune.search.errors import ClusterError
from treetune.search.system.offline import keep_mlflow_offline, offline_environment
from treetune.search.system.relocation import SQLITE

if TYPE_CHECKING:
    from mlflow import MlflowClient


def quiet_client(uri: str, registry: str | None = None) -> "MlflowClient":
    """Return a plain client for `uri`, which makes the tables of an empty database without a word."""
    keep_mlflow_offline()
    from mlflow import MlflowClient

    from treetune.search.tracking.mlflow_internals import silence_database_notes

    silence_database_notes()
    return MlflowClient(uri, registry or uri)


def ensure_runs_database(database: Path) -> None:
    """Make the SQLite file of runs and models, unless it exists."""
    _ensure_whole(database, quiet_client)


def keep_current(database: Path) -> None:
    """Migrate a SQLite file of treetune's own if a newer MLflow refuses its tables. The old one is kept beside it."""
    keep_mlflow_offline()
    from mlflow.exceptions import MlflowException

    with FileLock(f"{database}.lock"):
        try:
            quiet_client(f"{SQLITE}{database}")
        except MlflowException as error:
            if "out-of-date database schema" not in error.message:
                raise
            _migrate(database)


def _migrate(database: Path) -> None:
    """Migrate a copy, which takes the file's place once that has worked."""
    with TemporaryDirectory(prefix=f"{database.name}.draft-", dir=database.parent) as scratch:
        draft = Path(shutil.copy(database, scratch))
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", f"{SQLITE}{draft}"]
        done = subprocess.run(command, env=offline_environment(), capture_output=True, text=True, check=False)
        if done.returncode:
            raise ClusterError(
                f"{database} is of another MLflow than {version('mlflow')}, and is left as it was. "
                f"Install the MLflow that wrote it. {done.stderr.strip().splitlines()[-1]}"
            )
        shutil.copy(database, f"{database}.before-{version('mlflow')}")
        with closing(sqlite3.connect(draft)) as migrated, closing(sqlite3.connect(database)) as own:
            migrated.backup(own)  # in one transaction, which connections that are already open see too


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
