"""Every use of a name that Ray does not promise to keep. Ray's minor version is pinned for them.

Ray reads its settings when it is imported, so each function imports it only once it is called.
"""

from pathlib import Path
from typing import Any

# A trial on the clock must not be the last to get a core.
NODE_SETTINGS = {"RAY_worker_niceness": "0"}
EMBEDDED_SETTINGS = {
    **NODE_SETTINGS,
    # Workers that start ahead of need would take the cores from the coordinator's imports.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}


def fix_node_address(address: str) -> None:
    """Let this process start a node of a cluster at `address`, without asking a public DNS server where it is."""
    from ray._private import ray_constants, services

    _replace(services, "node_ip_address_from_perspective", lambda *_: address)
    # Ray refuses to join a cluster while this is off. Once it is on, Ray calls the function above.
    _replace(ray_constants, "ENABLE_RAY_CLUSTER", True)


def skip_client_server() -> None:
    """Keep a head that this process starts from serving Ray Client, which would open one more port."""
    from ray._private.node import Node

    _replace(Node, "start_ray_client_server", _do_nothing)


def skip_cluster_daemons() -> None:
    """Keep a Ray that this process starts from running a dashboard, an autoscaler and log forwarding."""
    from ray._private import utils
    from ray._private.node import Node

    # The node's agent then leaves out the modules that only serve a dashboard.
    _replace(utils, "get_dashboard_dependency_error", lambda: ImportError("no dashboard is wanted"))
    _replace(Node, "start_api_server", _do_nothing)
    _replace(Node, "start_monitor", _do_nothing)
    _replace(Node, "start_log_monitor", _do_nothing)


def replace_worker_script(script: Path) -> Path:
    """Have a Ray that this process starts run `script` to start each worker, and return Ray's own script."""
    from ray._private import ray_constants

    own_script = Path(ray_constants.__file__).parent / "workers" / ray_constants.SETUP_WORKER_FILENAME
    _replace(ray_constants, "SETUP_WORKER_FILENAME", str(script))  # an absolute path overrules Ray's folder
    return own_script


def count_gpus() -> int:
    """Count the GPUs that Ray would offer on this machine, of whichever maker."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    if manager is None:
        return 0
    n_found: int = manager.get_current_node_num_accelerators()
    visible = manager.get_current_process_visible_accelerator_ids()
    return n_found if visible is None else min(n_found, len(visible))


def start_local_ray(n_cpus: int | None, n_gpus: int, scratch: Path) -> None:
    """Start a Ray of one node that keeps its files in `scratch`, and connect to it. With None it takes all cores."""
    import ray

    ray.init(address="local", num_cpus=n_cpus, num_gpus=n_gpus, include_dashboard=False, _temp_dir=str(scratch))


def run_command_line() -> None:
    """Run the `ray` command with this process's arguments."""
    from ray.scripts.scripts import main

    main()


def visible_gpus_of_node() -> list[str] | None:
    """Return what CUDA_VISIBLE_DEVICES held before Ray narrowed it for this worker, or None if it was not set."""
    import ray

    gpus: list[str] | None = ray.get_runtime_context().worker.original_visible_accelerator_ids.get("GPU")
    return gpus


def _replace(owner: Any, name: str, value: object) -> None:
    """Set a name of Ray's that must exist. A plain assignment would pass unnoticed, and leave Ray's default on."""
    if not hasattr(owner, name):
        import ray

        raise RuntimeError(
            f"Ray {ray.__version__} has no {owner.__name__}.{name}, which treetune must replace. "
            "Install the version of Ray that treetune requires."
        )
    setattr(owner, name, value)


def _do_nothing(*arguments: object, **options: object) -> None:
    pass
