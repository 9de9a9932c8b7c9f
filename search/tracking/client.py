"""Where MLflow keeps its runs, and a client for that place. MLflow's global state is never used."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from treetune.inputs.errors import InputError
from treetune.search.system.addresses import VARIABLES, current_cluster
from treetune.search.system.redaction import brief, without_credentials
from treetune.search.system.workspace import treetune_home
from treetune.search.tracking.databases import SQLITE, ensure_runs_database, quiet_client

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

TRACKING_URI_VARIABLE = VARIABLES["mlflow"]
_LOGIN_VARIABLES = (VARIABLES["mlflow_username"], VARIABLES["mlflow_password"])
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or the cluster's server, or a SQLite file under `TREETUNE_HOME`."""
    uri = current_cluster().mlflow or f"{SQLITE}{treetune_home() / 'mlflow.db'}"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{Path(uri.removeprefix(SQLITE)).absolute()}"
    if urlsplit(uri).scheme in ("", "file") and uri != "databricks":
        raise InputError(
            f"{TRACKING_URI_VARIABLE} is the folder {uri}, and MLflow no longer stores runs in folders. "
            "Give a server's address or a database, such as sqlite:///mlflow.db, or unset it."
        )
    return uri


def is_database(uri: str) -> bool:
    return urlsplit(uri).scheme.partition("+")[0] in _DATABASES


def open_client(uri: str | None = None) -> "MlflowClient":
    """For `uri` as a job recorded it, or for today's store."""
    cluster = current_cluster()
    if uri is None or (cluster.mlflow and uri == without_credentials(tracking_uri())):
        uri = tracking_uri()
        # MLflow takes a login from the environment alone.
        os.environ.update({k: v for k, v in cluster.as_environment().items() if k in _LOGIN_VARIABLES})
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # stdout is for results
    if uri.startswith(SQLITE):
        ensure_runs_database(Path(uri.removeprefix(SQLITE).partition("?")[0]).resolve())
    return quiet_client(uri)


def ensure_experiment(client: "MlflowClient", name: str) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        # A server chooses its own place. With a bare database, MLflow would write to the current folder.
        place = (treetune_home() / "artifacts").as_uri() if is_database(client.tracking_uri) else None
        try:
            client.create_experiment(name, place)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job got there first
                raise
    found = client.get_experiment_by_name(name)
    assert found is not None
    if found.lifecycle_stage != "active":
        client.restore_experiment(found.experiment_id)
    return str(found.experiment_id)


def artifacts_at(client: "MlflowClient", location: str) -> "ArtifactRepository":
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, tracking_uri=client.tracking_uri)


def patiently(work: Callable[[], None], seconds: float) -> None:
    """Repeat `work` while MLflow cannot be reached."""
    from mlflow.exceptions import MlflowException
    from requests import RequestException

    give_up, has_warned = time.monotonic() + seconds, False
    while True:
        try:
            return work()
        except (MlflowException, RequestException) as error:
            is_refusal = isinstance(error, MlflowException) and error.get_http_status_code() < 500
            if is_refusal or time.monotonic() > give_up:
                raise
            if not has_warned:
                logging.getLogger(__name__).warning("Waiting for MLflow: %s", brief(error))
            has_warned = True
            time.sleep(1)
