"""Servers that refuse, are old or are slow, and the stores that MLflow's own variables choose."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy
from alembic import command
from mlflow.exceptions import MlflowException
from mlflow.store.db import utils as database_utils
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstTables

from treetune.inputs.errors import InputError
from treetune.search.coordination.creation import new_record
from treetune.search.job.spec import make_spec
from treetune.search.system.servers import free_port
from treetune.search.tracking.access import check_access, refusal_status
from treetune.search.tracking.client import artifacts_at, open_client

EXPERIMENT = {"experiment": {"experiment_id": "1", "name": "treetune", "lifecycle_stage": "active"}}


@contextlib.contextmanager
def server(monkeypatch, refused="", status=200, seconds=0.0):
    """Answers with `status` wherever the path holds `refused`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            time.sleep(seconds)
            code = status if refused in self.path else 200
            body = json.dumps(EXPERIMENT).encode() if code == 200 else b"No"
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = answer  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url := f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield url
        running.shutdown()


@pytest.mark.parametrize(
    ("refused", "status", "remedy"),
    [
        ("/api", 401, "MLFLOW_TRACKING_PASSWORD"),
        ("/api", 403, "MLFLOW_SERVER_ALLOWED_HOSTS"),
        ("", 404, "no MLflow server"),
        ("set-experiment-tag", 403, "--experiment"),
        ("logged-models", 404, "older than MLflow 3"),
    ],
)
def test_a_server_that_would_refuse_the_job_is_named_before_it(refused, status, remedy, monkeypatch):
    with server(monkeypatch, refused, status) as url, pytest.raises(InputError, match=remedy):
        check_access(url, "treetune")


def test_a_server_that_is_down_is_waited_for_later(monkeypatch):
    with server(monkeypatch, "/api", 503) as url:
        assert check_access(url, "treetune") is None
    assert check_access(f"http://127.0.0.1:{free_port([0])}", "treetune") is None


@pytest.mark.parametrize(("status", "is_final"), [(401, True), (403, True), (404, True), (429, False), (503, False)])
def test_only_an_outage_is_worth_another_try(status, is_final, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    with server(monkeypatch, status=status):
        client = open_client()
        files = artifacts_at(client, "mlflow-artifacts:/1")
        for write in (lambda: client.create_run("1"), lambda: files.log_artifact(str(tmp_path / "file"))):
            with pytest.raises((MlflowException, OSError)) as caught:
                write()
            assert refusal_status(caught.value) == (status if is_final else None)


def test_a_large_upload_may_take_longer_than_any_other_request(monkeypatch, tmp_path):
    (tmp_path / "large").write_bytes(bytes(20 * 2**20))
    with server(monkeypatch, "/api/2.0/mlflow/", 200, seconds=1.5):
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        monkeypatch.setenv("MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD", "false")
        client = open_client()
        artifacts_at(client, "mlflow-artifacts:/1").log_artifact(str(tmp_path / "large"))
        with pytest.raises(MlflowException, match="timed out"):
            client.get_experiment("1")


def test_mlflows_variable_names_the_experiment_unless_the_job_does(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "risk")
    specs = [make_spec({}), make_spec({"experiment": "own"})]
    assert [new_record(spec, "job", 0.0).spec.experiment for spec in specs] == ["risk", "own"]


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_at_once(variable, uri, monkeypatch):
    monkeypatch.setenv(variable, uri)
    with pytest.raises(InputError, match=f"{variable} names Databricks"):
        open_client()


def test_the_homes_database_of_an_older_mlflow_is_migrated_and_kept(home, monkeypatch):
    monkeypatch.setattr(database_utils, "_all_tables_exist", lambda engine: True)  # as when only columns are added
    home.mkdir()
    engine = sqlalchemy.create_engine(uri := f"sqlite:///{home}/mlflow.db")
    FirstTables.metadata.create_all(engine)
    with engine.begin() as connection:
        config = database_utils._get_alembic_config(uri)
        config.attributes["connection"] = connection
        command.upgrade(config, f"{database_utils._get_latest_schema_revision()}-1")
        connection.exec_driver_sql(
            "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage) "
            "VALUES (7, 'kept', '/nowhere', 'active')"
        )
    assert open_client().get_experiment_by_name("kept").experiment_id == "7"
    assert len(list(home.glob("mlflow.db.before-*"))) == 1
