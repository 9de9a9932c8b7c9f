"""Every name of MLflow's that treetune uses and MLflow does not document. Its minor version is bounded for these.

The one exception is `loader`, which must stand alone inside a logged model. Importing this module imports MLflow, and
puts in two hooks that do nothing outside `sending`.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from mlflow.store.artifact import artifact_repo
from mlflow.store.artifact.artifact_repo import ArtifactRepository as ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils import credentials
from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches
from mlflow.utils.rest_utils import MlflowHostCreds

from treetune.search.tracking.logins import Credentials, Login

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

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


def model_application(model: Path) -> tuple[str, dict[str, str]]:
    """Name the ASGI application that `mlflow models serve` runs, and the variables by which it serves `model`.

    That command itself stays between, as one more process with all of MLflow in it.
    """
    from mlflow.pyfunc import scoring_server

    return f"{scoring_server.__name__}.app:app", {scoring_server._SERVER_MODEL_PATH: model.as_uri()}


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


class _LoginKeepingPool(ThreadPoolExecutor):
    """The pool that downloads artifacts, whose threads would not otherwise know on whose behalf they do it."""

    def submit(
        self, function: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        return super().submit(sending(_login.get())(function), *args, **kwargs)


credentials.MlflowHostCreds = _host_credentials  # type: ignore[attr-defined, assignment]
artifact_repo.ThreadPoolExecutor = _LoginKeepingPool  # type: ignore[attr-defined]
