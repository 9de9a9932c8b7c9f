"""Where MLflow keeps its runs, and a client for that place. MLflow's global store and run are never used."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from treetune.inputs.errors import InputError
from treetune.search.system.addresses import VARIABLES, current_cluster
from treetune.search.system.redaction import without_credentials
from treetune.search.system.relocation import SQLITE, adopt_home_store, home_artifacts, home_database, home_store
from treetune.search.tracking.databases import ensure_runs_database, keep_current, quiet_client
from treetune.search.tracking.logins import Login

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.search.tracking.mlflow_internals import ArtifactRepository

EXPERIMENT = "treetune"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


class _LoggedIn:
    """One of MLflow's objects, each of whose methods runs with a login. MLflow itself has one for the process."""

    def __init__(self, wrapped: object, login: Login) -> None:
        self._wrapped = wrapped
        self.login = login

    def __getattr__(self, name: str) -> Any:
        from treetune.search.tracking.mlflow_internals import sending

        attribute = getattr(self._wrapped, name)
        return sending(self.login)(attribute) if callable(attribute) else attribute


def tracking_uri() -> str:
    """Return where new runs go: the cluster's MLflow, or else a SQLite file under `TREETUNE_HOME`."""
    return _checked_store(current_cluster().mlflow or home_store(), VARIABLES["mlflow"])


def separate_registry() -> str:
    """Return where models are registered if the user has named a place for it, and otherwise nothing."""
    uri = current_cluster().mlflow_registry
    return uri and _checked_store(uri, VARIABLES["mlflow_registry"])


def registry_of(client: "MlflowClient") -> str:
    """Return where a client from `open_client` registers models."""
    return separate_registry() or str(client.tracking_uri)


def default_experiment() -> str:
    """Name the experiment of a job that names none."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT


def _checked_store(uri: str, variable: str) -> str:
    if uri.startswith(SQLITE):
        return f"{SQLITE}{Path(uri.removeprefix(SQLITE)).absolute()}"
    remedy = "Give a server's address or a database, such as sqlite:///mlflow.db, or unset it."
    if uri.partition(":")[0] in ("databricks", "databricks-uc"):
        raise InputError(f"{variable} names Databricks, which treetune does not support. {remedy}")
    if urlsplit(uri).scheme in ("", "file"):
        raise InputError(f"{variable} is the folder {uri}, and MLflow no longer stores runs in folders. {remedy}")
    return uri


def is_database(uri: str) -> bool:
    """Tell a database's URI from a server's."""
    return urlsplit(uri).scheme.partition("+")[0] in _DATABASES


def open_client(uri: str | None = None) -> "MlflowClient":
    """Return a client for runs, artifacts and the registry. Only that of the cluster's own server has a login.

    Args:
        uri: A store as a job recorded it, without credentials. By default, where new runs go.
    """
    cluster = current_cluster()
    if uri is None or (cluster.mlflow and uri == without_credentials(tracking_uri())):
        uri = tracking_uri()
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # stdout is for results
    registry = separate_registry() or uri
    for store in {uri, registry}:
        if store.startswith(SQLITE):
            database = Path(store.removeprefix(SQLITE).partition("?")[0]).resolve()
            ensure_runs_database(database)
            if database == home_database():
                adopt_home_store()
                keep_current(database)
    # Where no server is named, a login is for the one that this call uses.
    login = Login(replace(cluster, mlflow=cluster.mlflow or uri))
    is_own_store = uri == login.cluster.mlflow or login.is_for(uri)
    return cast("MlflowClient", _LoggedIn(quiet_client(uri, registry), login if is_own_store else Login()))


def ensure_experiment(client: "MlflowClient", name: str) -> str:
    """Return the id of the experiment `name`, which is made or restored if need be."""
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        # A server chooses its own place. With a bare database, MLflow would write to the current folder.
        place = home_artifacts().as_uri() if is_database(client.tracking_uri) else None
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
    """Return the files at an artifact URI, with the login of a client from `open_client`."""
    from treetune.search.tracking.mlflow_internals import artifact_repository, sending

    login = _login_of(client)
    with sending(login):
        repository = artifact_repository(location, client.tracking_uri)
    return cast("ArtifactRepository", _LoggedIn(repository, login))


def download_artifacts(client: "MlflowClient", location: str, folder: Path) -> Path:
    """Download an artifact URI into `folder` with the login of a client from `open_client`, and return its path."""
    import mlflow.artifacts

    from treetune.search.tracking.mlflow_internals import sending

    with sending(_login_of(client)):
        path = mlflow.artifacts.download_artifacts(location, dst_path=str(folder), tracking_uri=client.tracking_uri)
    return Path(path)


def _login_of(client: "MlflowClient") -> Login:
    return cast(_LoggedIn, client).login
