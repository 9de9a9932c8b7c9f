"""`cluster up`, `join` and `down`. All state is under `TREETUNE_HOME/cluster`, and outlasts `down`."""

import contextlib
import ipaddress
import secrets
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from treetune.inputs.errors import InputError
from treetune.search.cluster import parts
from treetune.search.cluster.node import own_address
from treetune.search.cluster.parts import RAY_IS_UP, NodeSize, Part
from treetune.search.cluster.ray_api import RayApi
from treetune.search.errors import ClusterError
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import (
    Cluster,
    current_cluster,
    default_cluster_file,
    own_cluster_file,
    read_cluster_file,
)
from treetune.search.system.daemons import Daemons
from treetune.search.system.servers import LOOPBACK, answers, free_port
from treetune.search.system.workspace import PRIVATE, write_atomically

# By the fields of `Cluster` that hold an address.
_SCHEMES = {"redis": "redis://", "mlflow": "http://", "ray": "http://", "ray_nodes": ""}
_SERVED_BY = {"redis": "redis", "mlflow": "mlflow", "ray": "head", "ray_nodes": "head"}


@dataclass(frozen=True)
class _Server:
    """One of the daemons to start, and how to tell that it has."""

    name: str
    configure: Callable[[], Part]
    is_ready: Callable[[], bool]


def local_daemons() -> Daemons:
    """Return the servers that `up` and `join` have started from this `TREETUNE_HOME`."""
    return Daemons(own_cluster_file().parent)


def up(host: str | None, size: NodeSize) -> Cluster:
    """Start the parts that are not running, which also mends a cluster that has lost one, and make it the default.

    Args:
        host: The address at which other machines reach this one. By default, the cluster is on loopback.
        size: What the head offers to trials.
    """
    parts.redis_server()
    with _managing() as daemons:
        own_file = own_cluster_file()
        default_file = default_cluster_file()
        before = read_cluster_file(own_file) if own_file.exists() else Cluster()
        if default_file.exists() and read_cluster_file(default_file) != before:
            raise InputError(f"{default_file} names another cluster. Move it away, or set another TREETUNE_HOME.")
        cluster = _assign(before, host, daemons)
        servers = _servers(cluster, host, size, daemons)
        missing = [server for server in servers if not daemons.is_alive(server.name)]
        write_atomically(own_file, cluster.as_yaml(), PRIVATE)
        write_atomically(default_file, cluster.as_yaml(), PRIVATE)
        try:
            _start_all_or_none(missing, daemons)
        except BaseException:
            if len(missing) == len(servers):
                default_file.unlink()
            raise
        return cluster


def join(address: str | None, host: str | None, size: NodeSize) -> str:
    """Add this machine to a cluster as a worker, and return the worker's name.

    Args:
        address: The head's HOST:PORT. By default, that of the current cluster.
        host: The address at which the others reach this machine. By default, the one that reaches the head.
        size: What the worker offers to trials.
    """
    cluster = current_cluster()
    if address is not None and address.rstrip("/") != cluster.ray:
        cluster = replace(cluster, ray_nodes=address)
    head = _check_head(cluster)
    with _managing() as daemons:
        names = (f"worker-{number}" for number in count(1))
        name = next(name for name in names if not daemons.is_alive(name))
        own_host = _check_host(host) if host else own_address(head)
        configure = partial(parts.worker_part, cluster, size, own_host)
        _start_all_or_none([_Server(name, configure, partial(daemons.has_printed, name, RAY_IS_UP))], daemons)
        return name


def down() -> list[str]:
    """Stop what `up` and `join` started from this `TREETUNE_HOME`, and return the names."""
    with _managing() as daemons:
        names = sorted(daemons.all(), key=lambda name: name in ("mlflow", "redis"))  # coordinators end first
        for name in names:
            daemons.stop(name)
        own_file = own_cluster_file()
        default_file = default_cluster_file()
        if own_file.exists() and default_file.exists() and own_file.read_bytes() == default_file.read_bytes():
            default_file.unlink()
        return names


@contextlib.contextmanager
def _managing() -> Iterator[Daemons]:
    daemons = local_daemons()
    daemons.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(Path(daemons.folder, "lock")):
        yield daemons


def _servers(cluster: Cluster, host: str | None, size: NodeSize, daemons: Daemons) -> list[_Server]:
    configure_head = partial(parts.head_part, cluster, size, own_cluster_file())
    configure_mlflow = partial(parts.mlflow_part, cluster, daemons.folder, host)
    return [
        _Server("redis", partial(parts.redis_part, cluster, daemons.folder), partial(_redis_answers, cluster)),
        _Server("head", configure_head, partial(_ray_answers, cluster, daemons)),
        # Last, so that Ray starts while its databases are made.
        _Server("mlflow", configure_mlflow, partial(_mlflow_answers, cluster)),
    ]


def _start_all_or_none(servers: list[_Server], daemons: Daemons) -> None:
    try:
        for server in servers:
            part = server.configure()
            daemons.start(server.name, part.command, part.environment, part.scratch)
        for server in servers:
            daemons.wait(server.name, server.is_ready)
    except BaseException:
        for server in servers:
            daemons.stop(server.name)
        raise


def _assign(before: Cluster, wanted_host: str | None, daemons: Daemons) -> Cluster:
    """Choose the same ports and secrets as last time where that can be, since other machines and old jobs know them."""
    running = {name for name in _SERVED_BY.values() if daemons.is_alive(name)}
    host = _choose_host(before, wanted_host, is_running=bool(running))
    ports = _choose_ports(before, host, running)
    cluster = Cluster(
        **{name: f"{scheme}{host}:{ports[name]}" for name, scheme in _SCHEMES.items()},
        ray_token=before.ray_token or secrets.token_hex(32),
        redis_password=before.redis_password or secrets.token_hex(16),
    )
    if host == LOOPBACK and not before.mlflow_password:
        return cluster
    return replace(cluster, mlflow_username="admin", mlflow_password=before.mlflow_password or secrets.token_hex(16))


def _choose_host(before: Cluster, wanted: str | None, is_running: bool) -> str:
    host = _check_host(wanted) if wanted else LOOPBACK
    if not is_running:
        return host
    last_host = str(urlsplit(before.redis).hostname)
    if wanted and host != last_host:
        raise InputError(f"The cluster is up at {last_host}. Run 'treetune cluster down' before changing --host.")
    return last_host


def _choose_ports(before: Cluster, host: str, running: set[str]) -> dict[str, int | None]:
    ports: dict[str, int | None] = {}
    for name, server in _SERVED_BY.items():
        last_port = int(getattr(before, name).rpartition(":")[2] or 0)
        port = last_port if server in running else free_port([last_port, 0], host)
        while port in ports.values():
            port = free_port([0], host)
        ports[name] = port
    return ports


def _check_head(cluster: Cluster) -> str:
    """Return the head's host, or raise `InputError` if a worker could not join it."""
    address = cluster.ray_nodes
    head, _, port = address.rpartition(":")
    if not head or not port.isdecimal() or "/" in head:
        raise InputError("Give the HOST:PORT that 'treetune cluster up' printed for workers to join.")
    if not cluster.ray_token:
        raise InputError("Ray's token is missing. Give the head's cluster.yaml with --cluster, or set RAY_AUTH_TOKEN.")
    try:
        socket.create_connection((head, int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"No Ray head answers at {address}: {error}. Was it started with --host?") from None
    return head


def _check_host(host: str) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        address = ipaddress.ip_address(socket.gethostbyname(host))
        if address.is_loopback:
            return LOOPBACK  # Ray takes any other for an outside address, and listens on every interface
        if not address.is_unspecified and free_port([0], str(address)):
            return str(address)
    raise InputError(f"--host {host} is not an IPv4 address of this machine. Give the one that others reach it by.")


def _redis_answers(cluster: Cluster) -> bool:
    try:
        return bool(RedisJobs(cluster, patience=0).call("PING"))
    except ClusterError:
        return False


def _mlflow_answers(cluster: Cluster) -> bool:
    address = urlsplit(cluster.mlflow)
    return answers(int(address.port or 80), host=str(address.hostname))


def _ray_answers(cluster: Cluster, daemons: Daemons) -> bool:
    try:
        return daemons.has_printed("head", RAY_IS_UP) and bool(RayApi(cluster).nodes())
    except ClusterError:
        return False
