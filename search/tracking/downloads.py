"""Fetching a saved model from MLflow by its URI."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError
from treetune.models.saved import SavedModel
from treetune.search.system.addresses import CLUSTER_IS_DOWN, is_own_cluster_down
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import check_name
from treetune.search.tracking.client import download_artifacts
from treetune.search.tracking.logged_models import saved_model_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient


def download_model(client: "MlflowClient", uri: str) -> SavedModel:
    """Fetch the model at a `models:/`, `runs:/` or artifact URI, or raise `InputError`."""
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = download_artifacts(client, _location(client, uri), Path(scratch))
        except MlflowException as error:
            remedy = "Check the name, or register a model with 'treetune promote JOB --as NAME'."
            raise InputError(
                f"{uri} cannot be had from {without_credentials(client.tracking_uri)}: {error.message.rstrip('.')}. "
                + (CLUSTER_IS_DOWN if is_own_cluster_down() else remedy)
            ) from error
        return SavedModel.read(saved_model_folder(folder))


def _location(client: "MlflowClient", uri: str) -> str:
    """Find where the files are. Left to itself, MLflow would ask its global store and not this client's."""
    if not uri.startswith("models:/"):
        return uri
    name, slash, version = uri.removeprefix("models:/").rstrip("/").partition("/")
    if "@" in name:
        name, _, alias = name.partition("@")
        version = client.get_model_version_by_alias(name, alias).version
    elif not slash:
        return str(client.get_logged_model(name).artifact_location)
    elif version == "latest":
        versions = client.search_model_versions(f"name = '{check_name(name, 'model')}'")
        version = str(max((int(found.version) for found in versions), default=1))
    return str(client.get_model_version_download_uri(name, version))
