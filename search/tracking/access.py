"""Whether an MLflow server will take a job's runs, found out before the job has any."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from urllib.parse import urlsplit

from treetune.inputs.errors import InputError
from treetune.search.system.redaction import brief, without_credentials
from treetune.search.tracking.client import ensure_experiment, open_client

_ANSWER_SECONDS = 3
_PASSING_REFUSALS = (408, 409, 429)


def check_access(uri: str, *experiments: str) -> None:
    """Refuse a server that is too old, or that will not let this user write to `experiments`.

    One that is down passes, since a job's writes wait for it.
    """
    if urlsplit(uri).scheme not in ("http", "https") or not _is_up(uri):
        return
    where = f"MLflow at {without_credentials(uri)}"
    client = open_client(uri)
    login = f"{where} wants a login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    remedies = {
        403: f"{where} refuses this user or this host name. Check its MLFLOW_SERVER_ALLOWED_HOSTS.",
        404: f"{without_credentials(uri)} is no MLflow server. Check MLFLOW_TRACKING_URI.",
    }
    with _explaining({401: login} | remedies, where):
        client.search_experiments(max_results=1)
    for experiment in experiments:
        remedies = {
            403: f"{where} does not let this user write to the experiment {experiment!r}. "
            "Ask for the permission EDIT on it, or name one of your own with --experiment.",
            404: f"{where} cannot log models, so it is older than MLflow 3. Upgrade the server.",
        }
        with _explaining({401: login} | remedies, where):
            experiment_id = ensure_experiment(client, experiment)
            client.search_logged_models([experiment_id], max_results=1)
            client.set_experiment_tag(experiment_id, "treetune.version", version("treetune"))


def refusal_status(error: BaseException) -> int | None:
    """Return the HTTP status of a refusal that MLflow would repeat for ever, or None for any other error."""
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    if isinstance(error, MlflowException):
        status = int(error.get_http_status_code())
    elif isinstance(error, HTTPError) and error.response is not None:  # of a file's transfer
        status = error.response.status_code
    else:
        return None
    return status if 400 <= status < 500 and status not in _PASSING_REFUSALS else None


def _is_up(uri: str) -> bool:
    """Ask without MLflow's client, which would go on trying for minutes."""
    import requests

    try:
        return requests.get(f"{without_credentials(uri).rstrip('/')}/health", timeout=_ANSWER_SECONDS).status_code < 500
    except requests.RequestException:
        return False


@contextmanager
def _explaining(remedies: dict[int, str], where: str) -> Iterator[None]:
    """Turn a refusal into an `InputError` with the remedy for its status, and let an outage pass."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if status := refusal_status(error):
            raise InputError(remedies.get(status, f"{where} refuses: {brief(error)}")) from None
