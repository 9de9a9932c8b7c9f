"""MLflow's web interface over the local store, on loopback."""

import contextlib
import socket
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from subprocess import Popen

from treetune.inputs.errors import InputError
from treetune.search.offline import offline_environment
from treetune.search.processes import end_session, start_session
from treetune.search.tracking_store import open_client
from treetune.search.workspace import treetune_home

LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 5000
_START_SECONDS = 120
_LIGHTER = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


@contextlib.contextmanager
def serve_ui(uri: str, port: int | None) -> Iterator[tuple[str, "Popen[bytes]"]]:
    """Yields the address, once it answers, and the server's process. Without `port`, a free one is found."""
    port = _free_port(port)
    open_client(uri)  # creates the tables, under the lock
    home = treetune_home()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["server", "--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    environment = {
        **offline_environment(),
        **_LIGHTER,
        "MLFLOW_BACKEND_STORE_URI": uri,
    }  # it may hold a password
    with (home / "ui.log").open("wb") as log:
        server = start_session("mlflow", arguments, environment, log, home)
    try:
        give_up = time.monotonic() + _START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > give_up:
                raise RuntimeError(f"MLflow's server did not start. Its log is {home / 'ui.log'}.")
            time.sleep(0.2)
        yield f"http://{LOOPBACK}:{port}", server
    finally:
        end_session(server.pid)
        server.communicate()


def _free_port(wanted: int | None) -> int:
    for port in (_DEFAULT_PORT, 0) if wanted is None else (wanted,):
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((LOOPBACK, port))
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another with --port.")


def _answers(port: int) -> bool:
    with contextlib.closing(HTTPConnection(LOOPBACK, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
