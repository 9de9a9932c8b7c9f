"""A private Ray on loopback, for the life of the coordinator's process."""

import os
import secrets
import sys
import threading
from importlib import import_module
from pathlib import Path

from treetune.search.system.offline import RAY_SWITCHES, private_home_for_ray
from treetune.workers import ray_internals
from treetune.workers.checking.gpu_census import GpuCensus, take_gpu_census
from treetune.workers.forking.fork_server import start_fork_server
from treetune.workers.process import USER_HOME_VARIABLE, importing_quickly


class EmbeddedRay:
    """A Ray of one node. Make it before anything imports Ray, which reads its settings on import.

    Args:
        scratch: A private folder with a short path, for Ray's files and sockets.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._home = private_home_for_ray(scratch)
        os.environ.update(RAY_SWITCHES | ray_internals.EMBEDDED_SETTINGS)
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # workers inherit this process's NumPy
        _require_new_token(scratch / "token")
        with importing_quickly():
            import_module("ray")
        if sys.platform == "linux":  # elsewhere, system libraries do not survive a fork
            start_fork_server(scratch / "forks")
        # One machine needs none of them, and starting them takes two seconds of the budget.
        ray_internals.skip_cluster_daemons()

    def start(self, n_workers: int | None, wants_gpus: bool = True) -> GpuCensus:
        """Start Ray's daemons, connect to them, and return which GPUs they offer. With None, each core is a worker."""
        importing = threading.Thread(target=import_module, args=["treetune.search.coordination.coordinator"])
        importing.start()  # ray.init mostly waits for its daemons
        gpus = take_gpu_census() if wants_gpus else GpuCensus()
        os.environ["HOME"] = str(self._home)
        try:
            ray_internals.start_local_ray(n_workers, gpus.n_usable, self._scratch)
        finally:
            os.environ["HOME"] = os.environ[USER_HOME_VARIABLE]
        importing.join()
        return gpus


def _require_new_token(path: Path) -> None:
    """Have Ray demand a new token, kept in `path`, since loopback is open to every user of the machine."""
    path.write_text(secrets.token_hex(32))
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(path))
