"""What `doctor` and `cluster status` check, each with what to do about it."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

import requests

from treetune.inputs.errors import InputError
from treetune.search.cluster.lifecycle import local_daemons
from treetune.search.cluster.ray_api import RayApi
from treetune.search.errors import ClusterError
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import Cluster
from treetune.search.system.redaction import brief, without_credentials
from treetune.search.system.workspace import treetune_home
from treetune.search.tracking.client import open_client, tracking_uri

_LOW_DISK_BYTES = 10**9
_CLOCK_SKEW_SECONDS = 2.0


@dataclass(frozen=True)
class Finding:
    part: str
    verdict: Literal["ok", "warning", "failed"]
    text: str


def machine_findings() -> Iterator[Finding]:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("treetune", "torch", "ray", "mlflow"))
    yield Finding("versions", "ok", libraries)
    yield from _checked("storage", _storage, "Set TREETUNE_HOME to a folder that you can write to.")
    yield from _checked("gpu", _gpus, "Install torch again, for this machine's driver.")


def cluster_findings(cluster: Cluster) -> Iterator[Finding]:
    remedy = "Check the address, and that the server runs."
    if "head" in local_daemons().all():
        remedy = "'treetune cluster up' starts it again."
    yield from _checked("ray", lambda: _ray(cluster), remedy)
    yield from _checked("redis", lambda: _redis(cluster), remedy)
    yield from _checked("mlflow", lambda: _mlflow_server(cluster.require("mlflow")), remedy)


def findings_without_a_cluster(cluster: Cluster) -> Iterator[Finding]:
    is_served = cluster.mlflow.startswith("http")
    check = (lambda: _mlflow_server(cluster)) if is_served else _mlflow_database
    yield from _checked("mlflow", check, "Check MLFLOW_TRACKING_URI, or unset it.")
    yield Finding("cluster", "ok", "None is set, so searches run on this machine. 'treetune cluster up' starts one.")
    if not shutil.which("redis-server"):
        yield Finding("redis", "warning", "'cluster up' needs redis-server. Install it: 'apt install redis-server'.")


def _checked(part: str, check: Callable[[], Iterator[tuple[bool, str]]], remedy: str) -> Iterator[Finding]:
    try:
        for is_fine, text in check():
            yield Finding(part, "ok" if is_fine else "warning", text)
    except Exception as error:  # whatever it is, saying so is the job
        has_remedy = isinstance(error, InputError) or " Set " in str(error)
        yield Finding(part, "failed", brief(error) if has_remedy else f"{brief(error)} {remedy}")


def _storage() -> Iterator[tuple[bool, str]]:
    (home := treetune_home()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home):
        free = shutil.disk_usage(home).free
    advice = "" if free >= _LOW_DISK_BYTES else " Free some with 'treetune delete JOB'."
    yield not advice, f"{home} has {free / 1e9:.1f} GB free.{advice}"


def _gpus() -> Iterator[tuple[bool, str]]:
    import torch

    if names := [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]:
        yield True, ", ".join(names)
    elif shutil.which("nvidia-smi"):
        yield False, "NVIDIA's tools are installed, but torch sees no GPU. Check the driver and CUDA_VISIBLE_DEVICES."
    else:
        yield True, "None on this machine."


def _ray(cluster: Cluster) -> Iterator[tuple[bool, str]]:
    ray = RayApi(cluster)
    ray.check_versions()
    yield True, without_credentials(cluster.ray)
    for node in ray.nodes():
        cpus, gpus = (node.resources.get(name, 0) for name in ("CPU", "GPU"))
        yield True, f"Node {node.address}: {cpus:g} cores, {gpus:g} GPUs"
    if not any(node.cpus for node in ray.room()):
        yield False, "No node has cores for trials. Add one with 'treetune cluster join'."


def _redis(cluster: Cluster) -> Iterator[tuple[bool, str]]:
    jobs = RedisJobs(cluster, patience=0)
    info = jobs.call("INFO")
    yield True, f"{without_credentials(cluster.redis)}, with {len(jobs.names())} jobs"
    if not info.get("aof_enabled"):
        yield False, "A restart would lose jobs. Set 'appendonly yes' in its configuration."
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        yield False, "It may evict jobs. Set 'maxmemory-policy noeviction' in its configuration."
    seconds, microseconds = jobs.call("TIME")
    if (skew := abs(seconds + microseconds / 1e6 - time.time())) > _CLOCK_SKEW_SECONDS:
        yield False, f"Its clock and this machine's are {skew:.0f} s apart. Nodes share deadlines, so run NTP on each."


def _mlflow_server(cluster: Cluster) -> Iterator[tuple[bool, str]]:
    where = without_credentials(cluster.mlflow).rstrip("/")
    login = (cluster.mlflow_username, cluster.mlflow_password) if cluster.mlflow_password else None
    try:
        runs, artifacts = (
            requests.get(f"{cluster.mlflow.rstrip('/')}/api/2.0/{path}", auth=login, timeout=10)
            for path in ("mlflow/experiments/search?max_results=1", "mlflow-artifacts/artifacts?path=0")
        )
    except requests.RequestException as error:
        raise ClusterError(f"MLflow does not answer at {where} ({type(error).__name__}).") from None
    if runs.status_code == 401:
        raise InputError(f"MLflow at {where} wants a login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.")
    if runs.status_code == 403:
        raise InputError(f"MLflow at {where} refuses. Add that host to its MLFLOW_SERVER_ALLOWED_HOSTS.")
    if not runs.ok:
        raise ClusterError(f"MLflow at {where} answers with status {runs.status_code}.")
    yield True, where
    if artifacts.status_code >= 500 or artifacts.status_code == 404:
        yield False, "It does not proxy artifacts, so every machine must reach their store. See --serve-artifacts."


def _mlflow_database() -> Iterator[tuple[bool, str]]:
    open_client().search_experiments(max_results=1)
    yield True, without_credentials(tracking_uri())
