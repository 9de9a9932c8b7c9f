"""The command and environment of each server in a cluster that treetune starts."""

import secrets
import shutil
import socket
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from treetune.inputs.errors import InputError
from treetune.search.system.addresses import FILE_VARIABLE, Cluster
from treetune.search.system.offline import LIGHTER_MLFLOW_SERVER, offline_environment
from treetune.search.system.processes import short_scratch
from treetune.search.system.relocation import SQLITE
from treetune.search.system.workspace import PRIVATE, treetune_home, write_atomically
from treetune.search.tracking.databases import ensure_runs_database, ensure_users_database, keep_current

RAY_IS_UP = "Ray runtime started"


@dataclass(frozen=True)
class Part:
    """How to start one server."""

    command: list[str]
    environment: dict[str, str]
    scratch: Path | None = None
    """A folder to remove with it."""


@dataclass(frozen=True)
class NodeSize:
    """The cores and GPUs that a node offers to trials. What is None, Ray finds out."""

    cpus: int | None = None
    gpus: int | None = None


def redis_server() -> str:
    """Return the path of Redis's program, or raise `InputError`."""
    found = shutil.which("redis-server")
    if not found:
        raise InputError("redis-server is not installed. Install it, as with 'apt install redis-server'.")
    return found


def redis_part(cluster: Cluster, folder: Path) -> Part:
    """Configure a Redis that keeps its data in `folder`, and runs there."""
    address = urlsplit(cluster.redis)
    (folder / "redis").mkdir(exist_ok=True)
    settings = {
        "bind": address.hostname,
        "port": address.port,
        "requirepass": cluster.redis_password,
        "dir": "redis",
        "appendonly": "yes",
        "appendfsync": "always",  # a trial that was reported as finished survives a power cut
        "maxmemory-policy": "noeviction",
    }
    write_atomically(folder / "redis.conf", "".join(f"{key} {value}\n" for key, value in settings.items()), PRIVATE)
    return Part([redis_server(), str(folder / "redis.conf")], _environment())


def mlflow_part(cluster: Cluster, folder: Path, name: str | None = None) -> Part:
    """Configure an MLflow server that keeps its data in `folder`. It asks for a login if `cluster` has one.

    It answers at its address, and by this machine's name and the further `name`.
    """
    address = urlsplit(cluster.mlflow)
    runs = folder / "mlflow.db"
    ensure_runs_database(runs)
    keep_current(runs)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"]
    command += [f"--host={address.hostname}", f"--port={address.port}"]
    command += [f"--backend-store-uri={SQLITE}{runs}", f"--artifacts-destination={folder / 'artifacts'}"]
    environment = _environment() | LIGHTER_MLFLOW_SERVER
    if cluster.mlflow_password:
        command.append("--app-name=basic-auth")
        environment |= {
            "MLFLOW_AUTH_CONFIG_PATH": str(_write_login_settings(cluster, folder)),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
        }
        names = dict.fromkeys(filter(None, (address.hostname, socket.gethostname().lower(), name and name.lower())))
        places = [f"{known}:{address.port}" for known in names]
        allowed = {
            "MLFLOW_SERVER_ALLOWED_HOSTS": [*names, *places],
            "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": [f"http://{place}" for place in places],  # or the UI gets 403
        }
        for variable, own in allowed.items():
            environment[variable] = ",".join(filter(None, [*own, environment.get(variable)]))
    return Part(command, environment)


def head_part(cluster: Cluster, size: NodeSize, cluster_file: Path) -> Part:
    """Configure Ray's head. Its coordinators find Redis and MLflow, and their secrets, in `cluster_file`."""
    host, _, port = cluster.ray_nodes.rpartition(":")
    options = ["--head", f"--port={port}", f"--dashboard-host={host}", f"--dashboard-port={urlsplit(cluster.ray).port}"]
    part = _ray_part(cluster, size, [*options, f"--node-ip-address={host}"])
    return replace(part, environment=part.environment | {FILE_VARIABLE: str(cluster_file)})


def worker_part(cluster: Cluster, size: NodeSize, host: str) -> Part:
    """Configure a node that joins the cluster's Ray, and that the others reach at `host`."""
    return _ray_part(cluster, size, [f"--address={cluster.ray_nodes}", f"--node-ip-address={host}"])


def _write_login_settings(cluster: Cluster, folder: Path) -> Path:
    users = folder / "mlflow-users.db"
    ensure_users_database(users)
    settings = {
        "default_permission": "EDIT",  # with READ, only whoever made an experiment could log to it
        "database_uri": f"{SQLITE}{users}",
        "admin_username": cluster.mlflow_username,
        "admin_password": cluster.mlflow_password,
        "auth_cache_ttl_seconds": 60,  # or else every request pays for hashing the password
    }
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    path = folder / "auth.ini"
    write_atomically(path, "[mlflow]\n" + lines.replace("%", "%%"), PRIVATE)
    return path


def _ray_part(cluster: Cluster, size: NodeSize, options: list[str]) -> Part:
    scratch = short_scratch()
    token_file = scratch / "token"
    write_atomically(token_file, cluster.ray_token, PRIVATE)
    command = [sys.executable, "-P", "-m", "treetune.search.cluster.node", "start", "--block", *options]
    command.append(f"--temp-dir={scratch}")
    # Port 0 is any that is free, so that several nodes and clusters can share a machine.
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    if size.cpus is not None:
        command.append(f"--num-cpus={size.cpus}")
    if size.gpus is not None:
        command.append(f"--num-gpus={size.gpus}")
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token_file),
        "PYTHONUNBUFFERED": "1",
        "TREETUNE_HOME": str(treetune_home()),
    }
    return Part(command, _environment() | settings, scratch)


def _environment() -> dict[str, str]:
    """Return a child's environment, without what Ray and MLflow would take from another cluster of the user's."""
    stale = {"RAY_ADDRESS", "MLFLOW_AUTH_ADMIN_USERNAME", "MLFLOW_AUTH_ADMIN_PASSWORD"}
    return {name: value for name, value in offline_environment().items() if name not in stale}
