"""Every name of MLflow's that treetune uses and MLflow does not document. Its minor version is bounded for these.

The one exception is `loader`, which must stand alone inside a logged model. Importing this module imports MLflow, and
puts in three hooks that do nothing outside `sending`.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.store.artifact import artifact_repo, http_artifact_repo
from mlflow.store.artifact.artifact_repo import ArtifactRepository as ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils import credentials
from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches
from mlflow.utils.rest_utils import MlflowHostCreds, http_request

from treetune.search.tracking.logins import Credentials, Login

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEAST_BYTES_A_SECOND = 2**20
_LARGEST_DOWNLOAD = 2**31  # its size is not known beforehand

_login: ContextVar[Login | None] = ContextVar("login", default=None)


@contextlib.contextmanager
def sending(login: Login | None) -> Iterator[None]:
    """Have MLflow's requests from this thread carry `login` to its server, and no credentials to any other.

    With None, MLflow does as it does by itself: it sends those of the environment to every server.
    """
    before = _login.set(login)
    try:
        yield
    finally:
        _login.reset(before)


def artifact_repository(location: str, tracking_uri: str) -> ArtifactRepository:
    """Return the files at `location`. No documented call deletes them, or writes without first fetching their run."""
    return get_artifact_repository(location, tracking_uri=tracking_uri)


def list_installed_files() -> None:
    """Have MLflow make, and keep, the list of every installed file that it needs to save a model."""
    warn_dependency_requirement_mismatches(["mlflow"])


def serving_variables(model: Path) -> dict[str, str]:
    """Return the variables by which `mlflow models serve` tells its workers which model to serve."""
    from mlflow.pyfunc import scoring_server

    return {scoring_server._SERVER_MODEL_PATH: model.as_uri()}


def load_served_model() -> Any:
    """Load the model that `serving_variables` name, as such a worker does."""
    from mlflow.pyfunc import scoring_server

    return scoring_server.load_model_with_mlflow_config(os.environ[scoring_server._SERVER_MODEL_PATH])


def model_application(model: Any) -> Any:
    """Return the ASGI application of such a worker. That command would stay between, as one more large process."""
    from mlflow.pyfunc import scoring_server

    return scoring_server.init(model)


def silence_database_notes() -> None:
    """Keep MLflow from announcing that it makes or updates its tables."""
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


def _host_credentials(host: str, **settings: Any) -> MlflowHostCreds:
    """Stand in where MLflow puts together what it has found in the environment, which it does for every request."""
    login = _login.get()
    if login is not None:
        found = Credentials(*(settings[name] for name in Credentials._fields))
        settings |= login.credentials_for(host, found)._asdict()
    return MlflowHostCreds(host, **settings)


def _request_for_files(host: MlflowHostCreds, endpoint: str, method: str, **options: Any) -> Any:
    """Stand in where MLflow asks a server for files. One before a bucket answers only once it has moved them."""
    if _login.get() is not None and (method == "PUT" or options.get("stream")):
        n_bytes = os.fstat(options["data"].fileno()).st_size if method == "PUT" else _LARGEST_DOWNLOAD
        seconds = MLFLOW_HTTP_REQUEST_TIMEOUT.get()
        options["timeout"] = (seconds, seconds + n_bytes / _LEAST_BYTES_A_SECOND)
    return http_request(host, endpoint, method, **options)


class _LoginKeepingPool(ThreadPoolExecutor):
    """The pool that downloads artifacts, whose threads would not otherwise know on whose behalf they do it."""

    def submit(
        self, function: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        return super().submit(sending(_login.get())(function), *args, **kwargs)


credentials.MlflowHostCreds = _host_credentials  # type: ignore[attr-defined, assignment]
artifact_repo.ThreadPoolExecutor = _LoginKeepingPool  # type: ignore[attr-defined]
http_artifact_repo.http_request = _request_for_files  # type: ignore[attr-defined, assignment]
