"""What `doctor` and `cluster status` check, each with what to do about it."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Literal
from urllib.parse import urlsplit

import requests

from treetune.inputs.errors import InputError
from treetune.search.cluster.lifecycle import local_daemons
from treetune.search.cluster.ray_api import RayApi
from treetune.search.cluster.rehearsals import rehearse_on_cluster
from treetune.search.errors import ClusterError, ClusterLoginError
from treetune.search.storage.redis_store import IN_CLUSTER_MODE, IS_A_REPLICA, RedisJobs
from treetune.search.system.addresses import Cluster
from treetune.search.system.redaction import brief, without_credentials
from treetune.search.system.workspace import treetune_home
from treetune.search.tracking.access import check_access
from treetune.search.tracking.client import default_experiment, open_client, tracking_uri
from treetune.workers.checking.rehearsal import Rehearsal, rehearse

_LOW_DISK_BYTES = 10**9
_CLOCK_SKEW_SECONDS = 2.0

# What a check has seen: whether it is fine or else deserves a warning, and the words for it. A failure is raised.
_Observations = Iterator[tuple[bool, str]]


@dataclass(frozen=True)
class Finding:
    """One line of a check's report."""

    part: str
    verdict: Literal["ok", "warning", "failed"]
    text: str


def machine_findings() -> Iterator[Finding]:
    """Check this machine's libraries, disk and GPUs."""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("treetune", "torch", "ray", "mlflow"))
    yield Finding("versions", "ok", libraries)
    yield from _checked("storage", _storage, "Set TREETUNE_HOME to a folder that you can write to.")
    yield from _checked("gpu", _gpus, "Install torch again, for this machine's driver.")


def cluster_findings(cluster: Cluster) -> Iterator[Finding]:
    """Check the cluster's Ray, Redis and MLflow."""
    remedy = "Check the address, and that the server runs."
    if "head" in local_daemons().all():
        remedy = "'treetune cluster up' starts it again."
    yield from _checked("ray", lambda: _ray(cluster), remedy)
    yield from _checked("redis", lambda: _redis(cluster), remedy)
    yield from _checked("mlflow", lambda: _mlflow_server(cluster.require("mlflow")), remedy)


def findings_without_a_cluster(cluster: Cluster) -> Iterator[Finding]:
    """Check what a local search needs. `cluster` names an MLflow at most."""
    check = partial(_mlflow_server, cluster) if cluster.mlflow.startswith("http") else _mlflow_database
    yield from _checked("mlflow", check, "Check MLFLOW_TRACKING_URI, or unset it.")
    yield Finding("cluster", "ok", "None is set, so searches run on this machine. 'treetune cluster up' starts one.")
    if not shutil.which("redis-server"):
        yield Finding("redis", "warning", "'cluster up' needs redis-server. Install it: 'apt install redis-server'.")


def trial_findings(cluster: Cluster) -> Iterator[Finding]:
    """Run a tiny trial of each family on every kind of worker or, without a cluster, on this machine."""
    try:
        for kind, rehearsal in rehearse_on_cluster(RayApi(cluster)) if cluster.ray else _rehearse_here():
            where = f"{kind} workers, on {rehearsal.device}" if kind else f"On {rehearsal.device}"
            for fault in rehearsal.faults:
                yield Finding("trials", "failed", f"{where}: {fault}")
            if not rehearsal.faults:
                yield Finding("trials", "ok", f"{where}: {', '.join(rehearsal.families)}")
    except (ClusterError, InputError) as error:
        yield Finding("trials", "failed", brief(error))


def daemon_findings() -> Iterator[Finding]:
    """Check that the servers which were started from this `TREETUNE_HOME` still run."""
    daemons = local_daemons()
    for name, daemon in daemons.all().items():
        if daemon.is_alive():
            yield Finding(name, "ok", f"Runs here, as process {daemon.pid}.")
        else:
            yield Finding(name, "failed", f"It has ended. See {daemons.folder / name}.log.")


def _checked(part: str, check: Callable[[], _Observations], remedy: str) -> Iterator[Finding]:
    """Run a check. If it fails with an error that holds no remedy of its own, add `remedy`."""
    try:
        for is_fine, text in check():
            yield Finding(part, "ok" if is_fine else "warning", text)
    except Exception as error:  # whatever it is, saying so is the job
        has_remedy = isinstance(error, InputError | ClusterLoginError)
        yield Finding(part, "failed", brief(error) if has_remedy else f"{brief(error)} {remedy}")


def _rehearse_here() -> Iterator[tuple[str, Rehearsal]]:
    from treetune.models.training.devices.support import count_usable_gpus

    for gpu in [None, *range(count_usable_gpus())]:
        yield "", rehearse(gpu)


def _storage() -> _Observations:
    home = treetune_home()
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home):
        free = shutil.disk_usage(home).free
    text = f"{home} has {free / 1e9:.1f} GB free."
    if free >= _LOW_DISK_BYTES:
        yield True, text
    else:
        yield False, f"{text} Free some with 'treetune delete JOB'."


def _gpus() -> _Observations:
    import torch

    from treetune.models.training.devices.support import count_usable_gpus, gpu_fault

    n_usable = count_usable_gpus()
    if n_usable:
        yield True, ", ".join(map(torch.cuda.get_device_name, range(n_usable)))
    if n_usable < torch.cuda.device_count() or (not n_usable and shutil.which("nvidia-smi")):
        yield False, f"A GPU will not be used: {gpu_fault(n_usable)}"
    elif not n_usable:
        yield True, "None on this machine."


def _ray(cluster: Cluster) -> _Observations:
    ray = RayApi(cluster)
    ray.check_versions()
    yield True, without_credentials(cluster.ray)
    for node in ray.nodes():
        cpus = node.resources.get("CPU", 0)
        gpus = node.resources.get("GPU", 0)
        yield True, f"Node {node.address}: {cpus:g} cores, {gpus:g} GPUs"
    if not any(node.cpus for node in ray.room()):
        yield False, "No node has cores for trials. Add one with 'treetune cluster join'."


def _redis(cluster: Cluster) -> _Observations:
    jobs = RedisJobs(cluster, patience=0)
    info = jobs.call("INFO")
    where = without_credentials(cluster.redis)
    if info.get("cluster_enabled"):
        raise InputError(f"Redis at {where} {IN_CLUSTER_MODE}")
    if info.get("role") == "slave":
        raise InputError(f"Redis at {where} {IS_A_REPLICA}")
    yield True, f"{where}, with {len(jobs.names())} jobs"
    if not info.get("aof_enabled"):
        yield False, "A restart would lose jobs. Set 'appendonly yes' in its configuration."
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        yield False, "It may evict jobs. Set 'maxmemory-policy noeviction' in its configuration."
    seconds, microseconds = jobs.call("TIME")
    skew = abs(seconds + microseconds / 1e6 - time.time())
    if skew > _CLOCK_SKEW_SECONDS:
        yield False, f"Its clock and this machine's are {skew:.0f} s apart. Nodes share deadlines, so run NTP on each."


def _mlflow_server(cluster: Cluster) -> _Observations:
    where = without_credentials(cluster.mlflow).rstrip("/")
    try:
        runs = _ask_mlflow(cluster, "mlflow/experiments/search?max_results=1")
        artifacts = _ask_mlflow(cluster, "mlflow-artifacts/artifacts?path=0")
    except requests.RequestException as error:
        raise ClusterError(f"MLflow does not answer at {where} ({type(error).__name__}).") from None
    if runs.status_code == 401:
        raise ClusterLoginError(
            f"MLflow at {where} wants a login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    if runs.status_code == 403:
        raise InputError(f"MLflow at {where} refuses. Add that host to its MLFLOW_SERVER_ALLOWED_HOSTS.")
    if not runs.ok:
        raise ClusterError(f"MLflow at {where} answers with status {runs.status_code}.")
    check_access(cluster.mlflow, default_experiment())
    yield True, where
    if _ask_mlflow(cluster, "mlflow/experiments/search", as_the_ui=True).status_code == 403:
        yield False, "Its UI will show no runs at this address. Add it to MLFLOW_SERVER_CORS_ALLOWED_ORIGINS there."
    if artifacts.status_code >= 500 or artifacts.status_code == 404:
        yield False, "It does not proxy artifacts, so every machine must reach their store. See --serve-artifacts."


def _ask_mlflow(cluster: Cluster, path: str, as_the_ui: bool = False) -> requests.Response:
    """Ask without MLflow's client, which would retry and hide the status."""
    login = (cluster.mlflow_username, cluster.mlflow_password) if cluster.mlflow_password else None
    headers = {"Authorization": f"Bearer {cluster.mlflow_token}"} if cluster.mlflow_token else {}
    url = f"{cluster.mlflow.rstrip('/')}/api/2.0/{path}"
    if not as_the_ui:
        return requests.get(url, auth=login, headers=headers, timeout=10)
    address = urlsplit(without_credentials(url))
    headers["Origin"] = f"{address.scheme}://{address.netloc}"
    return requests.post(url, json={"max_results": 1}, auth=login, headers=headers, timeout=10)


def _mlflow_database() -> _Observations:
    open_client().search_experiments(max_results=1)
    yield True, without_credentials(tracking_uri())
