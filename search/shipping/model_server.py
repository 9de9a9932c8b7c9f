"""MLflow's own model server for one model, on loopback."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import Popen

from treetune.inputs.errors import InputError
from treetune.models.saved import SavedModel
from treetune.search.errors import ClusterError
from treetune.search.system.offline import offline_environment
from treetune.search.system.processes import SCRATCH_VARIABLE, end_session, start_tethered
from treetune.search.system.servers import LOOPBACK, START_SECONDS, answers, free_port, wait_until
from treetune.search.system.workspace import treetune_home
from treetune.search.tracking.logged_models import package_model

_DEFAULT_PORT = 5001  # `treetune ui` takes 5000
_MOST_USUAL_WORKERS = 4


@contextlib.contextmanager
def serve_model(
    saved: SavedModel, wanted_port: int | None, n_workers: int | None = None
) -> Iterator[tuple[str, "Popen[bytes]", Path]]:
    """Serve a model for as long as the block runs. Without `wanted_port`, a free one is found.

    Each of `n_workers` processes holds the model. By default there is one for each core, up to four.

    Yields:
        The address, once it answers; the server's process; and its log.
    """
    port = free_port([_DEFAULT_PORT, 0] if wanted_port is None else [wanted_port])
    if port is None:
        raise InputError(f"Port {wanted_port} is in use or not allowed. Choose another with --port.")
    log_file = treetune_home() / f"serve-{port}.log"
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="treetune") as scratch:
        model = package_model(saved, Path(scratch))
        from treetune.search.tracking.mlflow_internals import serving_variables  # only now is MLflow kept offline

        arguments = ["--host", LOOPBACK, "--port", str(port), "--workers", str(n_workers or _usual_workers())]
        arguments += ["--no-access-log", f"--timeout-worker-healthcheck={START_SECONDS}"]
        arguments += ["--factory", "treetune.search.shipping.served:application"]
        settings = serving_variables(model)
        # With more threads than one, a worker spends its time on handing small products between them.
        environment = offline_environment() | settings | {"OMP_NUM_THREADS": "1", SCRATCH_VARIABLE: scratch}
        with log_file.open("wb") as log:
            server = start_tethered("uvicorn", arguments, environment, log, Path(scratch))
        try:
            if not wait_until(lambda: answers(port), lambda: server.poll() is None):
                from treetune.models.predictor import Predictor

                Predictor(saved)  # if the model is at fault, this says how
                raise ClusterError(f"MLflow's model server did not start. Its log is {log_file}.")
            yield f"http://{LOOPBACK}:{port}", server, log_file
        finally:
            end_session(server.pid)
            server.communicate()


def _usual_workers() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, _MOST_USUAL_WORKERS)
