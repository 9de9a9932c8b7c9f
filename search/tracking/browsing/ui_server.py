"""MLflow's web interface over the local store, on loopback."""

import contextlib
from collections.abc import Iterator
from subprocess import Popen

from treetune.inputs.errors import InputError
from treetune.search.errors import ClusterError
from treetune.search.system.offline import LIGHTER_MLFLOW_SERVER, offline_environment
from treetune.search.system.processes import end_session, start_tethered
from treetune.search.system.servers import LOOPBACK, answers, free_port, wait_until
from treetune.search.system.workspace import treetune_home
from treetune.search.tracking.client import open_client

_DEFAULT_PORT = 5000


@contextlib.contextmanager
def serve_ui(uri: str, wanted_port: int | None) -> Iterator[tuple[str, "Popen[bytes]"]]:
    """Serve the database `uri` until the context ends. Without a port, a free one is found.

    Yields:
        The address, once it answers, and the server's process.
    """
    port = free_port([_DEFAULT_PORT, 0] if wanted_port is None else [wanted_port])
    if port is None:
        raise InputError(f"Port {wanted_port} is in use or not allowed. Choose another with --port.")
    open_client(uri)  # creates the tables, under the lock
    home = treetune_home()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["server", "--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    environment = offline_environment() | LIGHTER_MLFLOW_SERVER
    environment["MLFLOW_BACKEND_STORE_URI"] = uri  # not an argument, since it may hold a password
    with (home / "ui.log").open("wb") as log:
        server = start_tethered("mlflow", arguments, environment, log, home)
    try:
        if not wait_until(lambda: answers(port), lambda: server.poll() is None):
            raise ClusterError(f"MLflow's server did not start. Its log is {home / 'ui.log'}.")
        yield f"http://{LOOPBACK}:{port}", server
    finally:
        end_session(server.pid)
        server.communicate()
