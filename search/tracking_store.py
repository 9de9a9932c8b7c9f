"""Where MLflow keeps its runs, and a client for that place. MLflow's global state is never used."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from filelock import FileLock

from treetune.inputs.errors import InputError
from treetune.search.offline import keep_mlflow_offline
from treetune.search.workspace import treetune_home

if TYPE_CHECKING:
    from mlflow import MlflowClient

TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_SQLITE = "sqlite:///"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or a SQLite file under `TREETUNE_HOME`."""
    uri = os.environ.get(TRACKING_URI_VARIABLE) or f"{_SQLITE}{treetune_home() / 'mlflow.db'}"
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).absolute()}"
    if urlsplit(uri).scheme in ("", "file") and uri != "databricks":
        raise InputError(
            f"{TRACKING_URI_VARIABLE} is the folder {uri}, and MLflow no longer stores runs in folders. "
            "Give a server's address or a database, such as sqlite:///mlflow.db, or unset it."
        )
    return uri


def without_credentials(uri: str) -> str:
    netloc = urlsplit(uri).netloc
    return uri.replace(netloc, netloc.rpartition("@")[2], 1) if "@" in netloc else uri


def is_database(uri: str) -> bool:
    return urlsplit(uri).scheme.partition("+")[0] in _DATABASES


def open_client(uri: str | None = None) -> "MlflowClient":
    """For `uri` as a job recorded it, or for today's store."""
    if uri is None or (os.environ.get(TRACKING_URI_VARIABLE) and uri == without_credentials(tracking_uri())):
        uri = tracking_uri()
    keep_mlflow_offline()
    from mlflow import MlflowClient

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    if not uri.startswith(_SQLITE):
        return MlflowClient(uri, uri)
    database = Path(uri.removeprefix(_SQLITE))
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{database}.lock"):  # two processes must not create the tables at once
        return MlflowClient(uri, uri)
