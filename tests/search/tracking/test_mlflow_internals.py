"""What treetune assumes of MLflow beyond its documentation. Run these first on a new version of it."""

import ast
import inspect
import logging
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from mlflow.pyfunc import scoring_server
from mlflow.utils.credentials import get_default_host_creds
from support import customers, prepared, run_trial, saved_model

from treetune.search.system.addresses import Cluster
from treetune.search.tracking import loader, mlflow_internals
from treetune.search.tracking.logins import Credentials, Login

ROOT = Path(__file__).parents[3]
SERVER = "http://127.0.0.1:1"
OTHER = "http://127.0.0.1:2"
LOGIN = Login(Cluster(mlflow=SERVER, mlflow_username="me", mlflow_password="for this server"))
DOCUMENTED = {
    "mlflow.MlflowClient",
    "mlflow.artifacts",
    "mlflow.entities",
    "mlflow.exceptions",
    "mlflow.models",
    "mlflow.pyfunc",
    "mlflow.pyfunc.load_model",
    "mlflow.pyfunc.save_model",
    "mlflow.artifacts.download_artifacts",
    "mlflow.types.schema",
    "mlflow.server.auth",  # a command line
    "mlflow.parentRunId",  # a tag
    "mlflow.user",
    "mlflow.data.context",
    "mlflow.sharedViewState",  # not documented, but a test opens it in a browser
    "mlflow.db",  # a file
    "mlflow.md",
}


def credentials_of(host_credentials):
    return Credentials(*(getattr(host_credentials, name) for name in Credentials._fields))


def test_mlflows_credentials_are_ours_inside_sending_and_its_own_outside(monkeypatch):
    for name in ("USERNAME", "PASSWORD", "TOKEN", "AUTH"):
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", name.lower())
    monkeypatch.setenv("MLFLOW_TRACKING_AWS_SIGV4", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", "authority.pem")
    with mlflow_internals.sending(LOGIN):
        own = get_default_host_creds(SERVER)
        other = get_default_host_creds(OTHER)
    assert credentials_of(own) == ("me", "for this server", None, True, "auth")
    assert credentials_of(other) == Credentials()
    assert own.verify == other.verify == "authority.pem"
    assert credentials_of(get_default_host_creds(OTHER)) == ("username", "password", "token", True, "auth")


def test_mlflow_finds_no_kind_of_credential_that_we_do_not_know():
    found = set(re.findall(r"^ +(\w+)=", inspect.getsource(get_default_host_creds), re.MULTILINE))
    assert found == {"host", *Credentials._fields, "ignore_tls_verification", "client_cert_path", "server_cert_path"}


def test_the_threads_of_a_download_have_the_login_of_whoever_asks():
    repository = mlflow_internals.artifact_repository("mlflow-artifacts:/0", SERVER)
    assert repository.artifact_uri.startswith(SERVER)
    for pool in (repository.thread_pool, repository.chunk_thread_pool):
        with mlflow_internals.sending(LOGIN):
            assert pool.submit(get_default_host_creds, SERVER).result().password == "for this server"
        assert pool.submit(get_default_host_creds, SERVER).result().password != "for this server"


def test_artifacts_are_written_and_deleted_by_their_location(tmp_path):
    (tmp_path / "note.txt").write_text("note")
    repository = mlflow_internals.artifact_repository((tmp_path / "store").as_uri(), "sqlite://")
    repository.log_artifact(str(tmp_path / "note.txt"), "state")
    assert (tmp_path / "store/state/note.txt").exists()
    repository.delete_artifacts("state")
    assert not (tmp_path / "store/state").exists()


def test_the_list_of_installed_files_is_kept():
    mlflow_internals.list_installed_files()
    assert import_module("mlflow.utils.requirements_utils")._PACKAGES_TO_MODULES


def test_the_logger_that_is_silenced_is_that_of_the_database():
    mlflow_internals.silence_database_notes()
    assert not import_module("mlflow.store.db.utils")._logger.isEnabledFor(logging.INFO)


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    data = prepared(n_rows=60)
    folder = tmp_path_factory.mktemp("a model, 100%")
    (folder / "data").mkdir()
    saved_model(data, run_trial(data, "treenet", {"width": 8, "epochs": 1})).write(folder / "data/model")
    return folder


def test_the_loader_takes_over_the_csv_parser_of_its_own_server_alone(model_folder, tmp_path, monkeypatch):
    mlflows_own = scoring_server.parse_csv_input
    assert "parse_csv_input(csv_input=csv_input, schema=" in inspect.getsource(scoring_server)
    monkeypatch.setattr(scoring_server, "parse_csv_input", mlflows_own)  # so that it is put back
    for served in (tmp_path, model_folder):
        assert scoring_server.parse_csv_input is mlflows_own
        _, environment = scoring_server.get_cmd(str(served))
        monkeypatch.setenv(scoring_server._SERVER_MODEL_PATH, environment[scoring_server._SERVER_MODEL_PATH])
        model = loader._load_pyfunc(str(model_folder / "data/model"))
    assert scoring_server.parse_csv_input == model.parse_csv


def test_the_loader_warns_and_still_predicts_on_an_mlflow_without_its_private_names(model_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, scoring_server.__name__, ModuleType(scoring_server.__name__))
    with pytest.warns(UserWarning, match="Send JSON"):
        model = loader._load_pyfunc(str(model_folder / "data/model"))
    assert len(model.predict(customers(n_rows=5))) == 5


def undocumented_names(source):
    """Those in imports, attributes and strings, and whatever starts with an underscore in MLflow or a client."""
    names = set(re.findall(r"\bmlflow(?:\.[A-Za-z_]\w*)+", source))
    names -= {name for name in names if name.split(".")[1] in dir(str)}  # the address `cluster.mlflow`
    names |= set(re.findall(r"client\._[a-z]\w*", source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "mlflow":
            suspects = [alias.name for alias in node.names if node.module == "mlflow" or alias.name.startswith("_")]
            names |= {f"{node.module}.{name}" for name in suspects}
    return {name for name in names - DOCUMENTED if not name.startswith("mlflow.pyfunc.log_model")}


@pytest.mark.parametrize(
    "source",
    [
        "from mlflow.store.artifact import artifact_repo",
        "from mlflow import utils",
        "from mlflow.pyfunc import _load_model",
        "import_module('mlflow.tracking._tracking_service')",
        "run.client._tracking_client.store",
    ],
)
def test_an_undocumented_name_is_noticed(source):
    assert undocumented_names(source)


def test_no_other_module_uses_an_undocumented_name():
    folders = ("app", "inputs", "models", "reports", "search", "workers")
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    used = {path.relative_to(ROOT).as_posix(): undocumented_names(path.read_text()) for path in paths}
    assert used.pop("search/tracking/mlflow_internals.py")
    assert used.pop("search/tracking/loader.py") == {"mlflow.pyfunc.scoring_server"}
    assert not {path: names for path, names in used.items() if names}
