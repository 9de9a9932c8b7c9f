"""The command and environment of each server in a cluster that treetune starts."""

import secrets
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from treetune.inputs.errors import InputError
from treetune.search.system.addresses import FILE_VARIABLE, VARIABLES, Cluster
from treetune.search.system.offline import LIGHTER_MLFLOW_SERVER, offline_environment
from treetune.search.system.processes import short_scratch
from treetune.search.system.workspace import treetune_home, write_atomically
from treetune.search.tracking.databases import SQLITE, ensure_runs_database, ensure_users_database

PRIVATE = 0o600
RAY_IS_UP = "Ray runtime started"


@dataclass(frozen=True)
class Part:
    command: list[str]
    environment: dict[str, str]
    scratch: Path | None = None


@dataclass(frozen=True)
class NodeSize:
    """What is None, Ray finds out."""

    cpus: int | None = None
    gpus: int | None = None


def redis_server() -> str:
    if found := shutil.which("redis-server"):
        return found
    raise InputError("redis-server is not installed. Install it, as with 'apt install redis-server'.")


def redis_part(cluster: Cluster, folder: Path) -> Part:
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


def mlflow_part(cluster: Cluster, folder: Path) -> Part:
    address = urlsplit(cluster.mlflow)
    ensure_runs_database(runs := folder / "mlflow.db")
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"]
    command += [f"--host={address.hostname}", f"--port={address.port}"]
    command += [f"--backend-store-uri={SQLITE}{runs}", f"--artifacts-destination={folder / 'artifacts'}"]
    environment = _environment() | LIGHTER_MLFLOW_SERVER
    if cluster.mlflow_password:
        ensure_users_database(users := folder / "mlflow-users.db")
        settings = {
            "default_permission": "READ",
            "database_uri": f"{SQLITE}{users}".replace("%", "%%"),
            "admin_username": cluster.mlflow_username,
            "auth_cache_ttl_seconds": 60,  # or else every request pays for hashing the password
        }
        write_atomically(folder / "auth.ini", "[mlflow]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        command.append("--app-name=basic-auth")
        environment |= {
            "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
            "MLFLOW_AUTH_ADMIN_PASSWORD": cluster.mlflow_password,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
            "MLFLOW_SERVER_ALLOWED_HOSTS": f"{address.hostname},{address.netloc}",
        }
    return Part(command, environment)


def head_part(cluster: Cluster, size: NodeSize) -> Part:
    host, _, port = cluster.ray_nodes.rpartition(":")
    options = ["--head", f"--port={port}", f"--dashboard-host={host}", f"--dashboard-port={urlsplit(cluster.ray).port}"]
    part = _ray_part(cluster, size, [*options, f"--node-ip-address={host}"])
    # Coordinators run on the head, and find Redis and MLflow by these.
    addresses = {name: value for name, value in cluster.as_environment().items() if name != VARIABLES["ray_token"]}
    return Part(part.command, part.environment | addresses, part.scratch)


def worker_part(cluster: Cluster, size: NodeSize, host: str) -> Part:
    return _ray_part(cluster, size, [f"--address={cluster.ray_nodes}", f"--node-ip-address={host}"])


def _ray_part(cluster: Cluster, size: NodeSize, options: list[str]) -> Part:
    scratch = short_scratch()
    write_atomically(token := scratch / "token", cluster.ray_token, PRIVATE)
    command = [sys.executable, "-P", "-m", "treetune.search.cluster.node", "start", "--block", *options]
    # Port 0 is any that is free, so that several nodes and clusters can share a machine.
    command += [
        f"--temp-dir={scratch}",
        "--min-worker-port=0",
        "--max-worker-port=0",
        "--dashboard-agent-listen-port=0",
    ]
    command += [f"--num-{what}={count}" for what, count in vars(size).items() if count is not None]
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token), "PYTHONUNBUFFERED": "1"}
    return Part(command, _environment() | settings | {"TREETUNE_HOME": str(treetune_home())}, scratch)


def _environment() -> dict[str, str]:
    """Without the addresses and secrets of whatever cluster the user had before."""
    stale = {*VARIABLES.values(), FILE_VARIABLE, "RAY_ADDRESS"}
    return {name: value for name, value in offline_environment().items() if name not in stale}
