"""A private Ray on loopback, for the life of the coordinator's process."""

import os
import secrets
import sys
import threading
from importlib import import_module
from pathlib import Path

from treetune.search.system.offline import RAY_SWITCHES, private_home_for_ray
from treetune.workers.fork_server import start_fork_server
from treetune.workers.process import USER_HOME_VARIABLE, importing_quickly

# One machine needs no dashboard, autoscaler or log forwarding, and starting them takes two seconds of the budget.
UNNEEDED_DAEMONS = ("start_api_server", "start_monitor", "start_log_monitor")


class EmbeddedRay:
    """Keeps its files in `scratch`. Make it before anything imports Ray, which reads its settings on import."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._home = scratch, private_home_for_ray(scratch)
        token = scratch / "token"
        token.write_text(secrets.token_hex(32))
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(
            RAY_SWITCHES,
            RAY_AUTH_MODE="token",  # loopback is open to every user of the machine
            RAY_AUTH_TOKEN_PATH=str(token),
            # Tune's actors have an environment of their own, so workers started ahead would go unused.
            RAY_enable_worker_prestart="0",
            RAY_prestart_worker_first_driver="0",
            RAY_worker_niceness="0",  # a trial on the clock must not be the last to get a core
            RAY_enable_metrics_collection="0",
            OPENBLAS_NUM_THREADS="1",  # workers inherit this process's NumPy
        )
        with importing_quickly():
            import_module("ray.tune")
        if sys.platform == "linux":  # elsewhere, system libraries do not survive a fork
            start_fork_server(scratch / "forks")
        from ray._private import utils
        from ray._private.node import Node

        # The node's agent then leaves out the modules that only serve a dashboard.
        utils.get_dashboard_dependency_error = lambda: ImportError("no dashboard is wanted")
        for method in UNNEEDED_DAEMONS:
            setattr(Node, method, lambda *arguments, **options: None)

    def start(self, n_workers: int | None) -> int:
        """Returns the number of workers."""
        import ray

        importing = threading.Thread(target=import_module, args=["treetune.search.coordination.coordinator"])
        importing.start()  # ray.init mostly waits for its daemons
        os.environ["HOME"] = str(self._home)
        try:
            ray.init(address="local", num_cpus=n_workers, include_dashboard=False, _temp_dir=str(self._scratch))
        finally:
            os.environ["HOME"] = os.environ[USER_HOME_VARIABLE]
        importing.join()
        return int(ray.cluster_resources()["CPU"])
