"""A home that was moved or copied. MLflow and the jobs store absolute paths, which must not lead to the original."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from treetune.search.system.workspace import treetune_home

SQLITE = "sqlite:///"
_DATABASE = "mlflow.db"
_ARTIFACTS = "artifacts"
_BUSY_SECONDS = 60
_COLUMNS_OF_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def home_database() -> Path:
    """Return the file of the home's own MLflow store."""
    return treetune_home() / _DATABASE


def home_store() -> str:
    """Return the URI of that store."""
    return f"{SQLITE}{home_database()}"


def home_artifacts() -> Path:
    """Return the folder of that store's files."""
    return treetune_home() / _ARTIFACTS


def may_be_a_former_home_store(uri: str) -> bool:
    """Tell whether `uri` is named like a home's store, but is not this home's."""
    return uri.startswith(SQLITE) and uri.endswith(f"/{_DATABASE}") and uri != home_store()


def was_home_store(uri: str, job: str, run_id: str | None) -> bool:
    """Tell whether a job of an earlier release, which did not record this, logged to the store of its own home."""
    if run_id is None:
        former = Path(uri.removeprefix(SQLITE)).parent
        return (former / "jobs" / job).exists() or not former.exists()
    if not home_database().exists():
        return False
    with closing(_connect()) as database:
        return bool(database.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone())


def adopt_home_store() -> None:
    """Point the paths in the home's database at the home's own files, all at once, if it was made elsewhere."""
    if not home_database().exists():
        return
    own = home_artifacts().as_uri()
    with closing(_connect()) as database, database:
        for former in _former_places(database, own):
            for table, column in _COLUMNS_OF_PATHS:
                database.execute(
                    f"UPDATE {table} SET {column} = :own || substr({column}, length(:former) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:former) + 1) = :former || '/'",
                    {"own": own, "former": former},
                )


def _former_places(database: sqlite3.Connection, own: str) -> set[str]:
    """Find where the home's files were. Another home may log to this database too, and keeps its files itself."""
    places = set()
    for experiment, place in database.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall():
        if place != own and (place or "").startswith("file://") and place.endswith(f"/{_ARTIFACTS}"):
            runs = database.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", [experiment]).fetchall()
            models = database.execute("SELECT model_id FROM logged_models WHERE experiment_id = ?", [experiment])
            folders = [*(run for (run,) in runs), *(f"models/{model}" for (model,) in models)]
            there = Path(unquote(urlsplit(place).path))
            is_here = any((home_artifacts() / folder).exists() for folder in folders)
            if is_here or not any((there / folder).exists() for folder in folders):
                places.add(place)
    return places


def _connect() -> sqlite3.Connection:
    return sqlite3.connect(home_database(), timeout=_BUSY_SECONDS)
