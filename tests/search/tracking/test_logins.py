"""One real MLflow that asks for a login, behind two addresses that note what they are sent."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import mlflow
import psutil
import pytest
import requests
from support import customers, n_complete, start, still_alive, treetune, wait_for

from treetune.commands.flags.addresses import address_options
from treetune.inputs.errors import InputError
from treetune.search.cluster.parts import mlflow_part
from treetune.search.system.addresses import Cluster
from treetune.search.system.processes import end_session
from treetune.search.system.servers import answers, free_port
from treetune.search.tracking.access import check_access
from treetune.search.tracking.client import artifacts_at, download_artifacts, ensure_experiment, open_client
from treetune.search.tracking.logins import Credentials, Login

PASSWORD = "correct-horse%battery"
HEADER = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
LOGIN_VARIABLES = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": PASSWORD}


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        if self.path != "/health":  # which needs no login
            self.server.seen.append(self.headers["Authorization"])
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {
            "Content-Type": self.headers["Content-Type"],
            "Authorization": self.server.own_header or self.headers["Authorization"],
        }
        with contextlib.closing(HTTPConnection("127.0.0.1", self.server.target)) as connection:
            connection.request(self.command, self.path, body, {key: value for key, value in headers.items() if value})
            response = connection.getresponse()
            content = response.read()
        self.send_response(response.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def relaying(target, own_header=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.target = target
        server.own_header = own_header
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=server.seen)
        server.shutdown()


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    port = free_port([0])
    cluster = Cluster(mlflow=f"http://127.0.0.1:{port}", mlflow_username="admin", mlflow_password=PASSWORD)
    part = mlflow_part(cluster, folder)
    assert PASSWORD not in str(part)
    server = subprocess.Popen(part.command, env=part.environment, cwd=folder, start_new_session=True)
    try:
        wait_for(lambda: answers(port) or server.poll() is not None)
        yield SimpleNamespace(port=port, folder=folder)
    finally:
        end_session(server.pid)
        server.wait()


@pytest.fixture
def first(backend):
    """The server that the login is for."""
    with relaying(backend.port) as server:
        yield server


@pytest.fixture
def second(backend):
    """A server that asks for no login."""
    with relaying(backend.port, own_header=HEADER) as server:
        yield server


def file_login(home, server):
    home.mkdir()
    (home / "cluster.yaml").write_text(f"mlflow: {server.url}\nmlflow_username: admin\nmlflow_password: {PASSWORD}")


def export_login(monkeypatch, server):
    for name, value in {"MLFLOW_TRACKING_URI": server.url, **LOGIN_VARIABLES}.items():
        monkeypatch.setenv(name, value)


def use_runs_artifacts_and_the_registry(client, scratch):
    run = client.create_run(ensure_experiment(client, "logins")).info
    client.log_text(run.run_id, "one", "notes/1.txt")
    client.log_text(run.run_id, "two", "notes/2.txt")
    assert len(client.list_artifacts(run.run_id, "notes")) == 2
    client.download_artifacts(run.run_id, "notes", str(scratch / run.run_id))
    assert (scratch / run.run_id / "notes/2.txt").read_text() == "two"
    assert (download_artifacts(client, f"runs:/{run.run_id}/notes", scratch) / "1.txt").read_text() == "one"
    client.create_registered_model(run.run_id)
    client.create_model_version(run.run_id, f"{run.artifact_uri}/notes", run.run_id)
    artifacts_at(client, run.artifact_uri).delete_artifacts("notes")
    assert not client.list_artifacts(run.run_id)


@pytest.mark.slow
def test_a_files_login_reaches_its_server_alone_and_never_the_environment(first, second, home, tmp_path):
    file_login(home, first)
    use_runs_artifacts_and_the_registry(open_client(), tmp_path)
    use_runs_artifacts_and_the_registry(open_client(second.url), tmp_path)
    mlflow.MlflowClient(second.url).search_experiments()  # as the user's own code would
    assert set(first.seen) == {HEADER}
    assert set(second.seen) == {None}
    assert not os.environ.keys() & LOGIN_VARIABLES.keys()
    assert not [name for name, value in os.environ.items() if PASSWORD in value]


@pytest.mark.slow
def test_the_environments_login_reaches_the_environments_server_alone(first, second, monkeypatch, tmp_path):
    export_login(monkeypatch, first)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a-token-as-well")
    use_runs_artifacts_and_the_registry(open_client(), tmp_path)
    use_runs_artifacts_and_the_registry(open_client(second.url), tmp_path)
    address_options(mlflow=second.url)
    use_runs_artifacts_and_the_registry(open_client(), tmp_path)
    mlflow.MlflowClient(first.url).search_experiments()  # the user's own calls still find it
    assert set(first.seen) == {HEADER}
    assert set(second.seen) == {None}


@pytest.mark.slow
def test_where_no_server_is_named_the_login_is_for_the_jobs_own(first, monkeypatch, tmp_path):
    export_login(monkeypatch, first)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    use_runs_artifacts_and_the_registry(open_client(first.url), tmp_path)
    assert set(first.seen) == {HEADER}


@pytest.mark.slow
def test_artifacts_on_another_server_are_not_sent_the_login(first, second, monkeypatch, tmp_path):
    export_login(monkeypatch, first)
    client = open_client()
    run = client.create_run(ensure_experiment(client, "logins")).info
    client.log_text(run.run_id, "one", "1.txt")
    elsewhere = run.artifact_uri.replace("mlflow-artifacts:", f"{second.url}/api/2.0/mlflow-artifacts/artifacts")
    assert download_artifacts(client, f"{elsewhere}/1.txt", tmp_path).read_text() == "one"
    artifacts_at(client, elsewhere).delete_artifacts()
    assert set(second.seen) == {None}


@pytest.mark.slow
def test_a_server_that_is_named_for_the_artifacts_is_sent_the_login(first, second, monkeypatch, tmp_path):
    export_login(monkeypatch, first)
    monkeypatch.setenv("TREETUNE_MLFLOW_ARTIFACTS", second.url)
    artifacts = artifacts_at(open_client(), f"{second.url}/api/2.0/mlflow-artifacts/artifacts/elsewhere")
    assert artifacts.list_artifacts() == []
    assert set(second.seen) == {HEADER}


@pytest.mark.slow
def test_a_search_logs_in_and_none_of_its_processes_or_files_has_the_login(backend, first, home, tmp_path):
    given = {"MLFLOW_TRACKING_URI": first.url, **LOGIN_VARIABLES}
    customers().to_csv(tmp_path / "train.csv", index=False)
    options = "--target=churn --budget=1h --folds=1 --families=treenet --workers=1 --set=treenet.epochs=5 --name=job"
    process = start(home, "search", tmp_path / "train.csv", *options.split(), "--json", **given)
    try:
        wait_for(lambda: n_complete(home, "job") or process.poll() is not None)
        environments = {}
        for child in still_alive(psutil.Process(process.pid).children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                environments[child.name()] = child.environ()
                assert PASSWORD not in str([child.environ(), child.cmdline()])
        assert {"raylet", "gcs_server"} <= environments.keys()
    finally:
        process.terminate()
        stdout, stderr = process.communicate(timeout=300)
    assert json.loads(stdout)["in_mlflow"], stderr
    # A new coordinator, with the login alone, finds the server in the job's record.
    summary = home / "jobs/job/summary.json"
    summary.write_text(json.dumps(json.loads(stdout) | {"state": "running", "in_mlflow": False}))
    assert json.loads(treetune(home, "cancel", "job", "--json", **LOGIN_VARIABLES).stdout)["in_mlflow"]
    assert "version 1" in treetune(home, "promote", "job", "--as=churn", **given).stdout
    assert set(first.seen) == {HEADER}
    stored = [*home.rglob("*"), *backend.folder.glob("mlflow.db*"), *backend.folder.glob("artifacts/**/*")]
    assert not [path for path in stored if path.is_file() and PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://runs/team", True),
        ("https://RUNS:443/team/api/2.0/mlflow-artifacts", True),
        ("http://runs/team", False),
        ("https://runs:8443/team", False),
        ("https://runs/teams", False),
        ("https://runs.example/team", False),
        ("https://runs@other/team", False),
    ],
)
def test_a_login_is_for_one_scheme_host_port_and_path(url, is_sent):
    login = Login(Cluster(mlflow="https://runs/team/", mlflow_token="of-the-cluster"))
    found = Credentials("me", "from MLflow's own file", auth="kubernetes")
    expected = found._replace(token="of-the-cluster") if is_sent else Credentials()
    assert login.credentials_for(url, found) == expected


def test_a_second_user_logs_to_the_experiment_that_the_first_made(first, monkeypatch):
    export_login(monkeypatch, first)
    check_access(first.url, "shared")
    user = {"username": "second", "password": "another-long-password"}
    requests.post(f"{first.url}/api/2.0/mlflow/users/create", json=user, auth=("admin", PASSWORD)).raise_for_status()
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user["username"])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", user["password"])
    check_access(first.url, "shared")
    client = open_client()
    run_id = client.create_run(ensure_experiment(client, "shared")).info.run_id
    client.log_text(run_id, "mine", "note.txt")
    assert len(client.list_artifacts(run_id)) == 1
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong-password")
    with pytest.raises(InputError, match="wants a login"):
        check_access(first.url, "shared")


def test_the_ui_works_by_the_machines_name_and_from_no_other_site(backend, browser):
    place = f"{socket.gethostname().lower()}:{backend.port}"
    login = {"username": "admin", "password": PASSWORD}
    with browser.new_context(http_credentials=login) as context:
        page = context.new_page()
        with page.expect_response(lambda answer: answer.request.method == "POST", timeout=120_000) as asked:
            page.goto(f"http://{place}/#/experiments/0/runs?workflowType=machine_learning")
        assert asked.value.status == 200
    search = f"http://127.0.0.1:{backend.port}/ajax-api/2.0/mlflow/experiments/search"
    foreign = requests.post(search, json={}, auth=("admin", PASSWORD), headers={"Origin": "http://elsewhere.invalid"})
    assert foreign.status_code == 403
