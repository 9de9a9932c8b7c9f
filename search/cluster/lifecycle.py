"""`cluster up`, `join` and `down`. All state is under `TREETUNE_HOME/cluster`, and outlasts `down`."""

import contextlib
import ipaddress
import secrets
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from treetune.inputs.errors import InputError
from treetune.search.cluster import parts
from treetune.search.cluster.daemons import Daemons
from treetune.search.cluster.node import own_address
from treetune.search.cluster.parts import PRIVATE, RAY_IS_UP, NodeSize
from treetune.search.cluster.ray_api import RayApi
from treetune.search.errors import ClusterError
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import Cluster, current_cluster, default_cluster_file, read_cluster_file
from treetune.search.system.servers import LOOPBACK, answers, free_port
from treetune.search.system.workspace import treetune_home, write_atomically

_ADDRESSES = {"redis": "redis://{}", "mlflow": "http://{}", "ray": "http://{}", "ray_nodes": "{}"}
_SERVED_BY = {"redis": "redis", "mlflow": "mlflow", "ray": "head", "ray_nodes": "head"}


def local_daemons() -> Daemons:
    return Daemons(treetune_home() / "cluster")


def up(host: str | None, size: NodeSize) -> Cluster:
    """Starts the parts that are not running, so it also mends a cluster that has lost one."""
    parts.redis_server()
    with _managing() as daemons:
        own_file, default_file = daemons.folder / "addresses.yaml", default_cluster_file()
        before = read_cluster_file(own_file) if own_file.exists() else Cluster()
        if default_file.exists() and read_cluster_file(default_file) != before:
            raise InputError(f"{default_file} names another cluster. Move it away, or set another TREETUNE_HOME.")
        cluster = _assign(before, host, daemons)
        wanted: dict[str, tuple[Callable[[], parts.Part], Callable[[], bool]]] = {
            "redis": (partial(parts.redis_part, cluster, daemons.folder), partial(_redis_answers, cluster)),
            "head": (partial(parts.head_part, cluster, size), partial(_ray_answers, cluster, daemons)),
            # Last, so that Ray starts while its databases are made.
            "mlflow": (partial(parts.mlflow_part, cluster, daemons.folder), partial(_mlflow_answers, cluster)),
        }
        missing = [name for name in wanted if not daemons.is_alive(name)]
        write_atomically(own_file, cluster.as_yaml(), PRIVATE)
        write_atomically(default_file, cluster.as_yaml(), PRIVATE)
        try:
            for name in missing:
                daemons.start(name, **vars(wanted[name][0]()))
            for name in missing:
                daemons.wait(name, wanted[name][1])
        except BaseException:
            for name in missing:
                daemons.stop(name)
            if len(missing) == len(wanted):
                default_file.unlink()
            raise
        return cluster


def join(address: str | None, host: str | None, size: NodeSize) -> str:
    """Returns the new worker's name."""
    cluster = current_cluster()
    if address is None or address.rstrip("/") == cluster.ray:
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
    with _managing() as daemons:
        name = next(name for name in (f"worker-{number}" for number in count(1)) if not daemons.is_alive(name))
        own = _check_host(host) if host else own_address(head)
        daemons.start(name, **vars(parts.worker_part(replace(cluster, ray_nodes=address), size, own)))
        try:
            daemons.wait(name, partial(daemons.has_printed, name, RAY_IS_UP))
        except BaseException:
            daemons.stop(name)
            raise
        return name


def down() -> list[str]:
    """Stops what `up` and `join` started from this `TREETUNE_HOME`, and returns the names."""
    with _managing() as daemons:
        names = sorted(daemons.all(), key=lambda name: name in ("mlflow", "redis"))  # coordinators end first
        for name in names:
            daemons.stop(name)
        own_file, default_file = daemons.folder / "addresses.yaml", default_cluster_file()
        if own_file.exists() and default_file.exists() and own_file.read_bytes() == default_file.read_bytes():
            default_file.unlink()
        return names


@contextlib.contextmanager
def _managing() -> Iterator[Daemons]:
    daemons = local_daemons()
    daemons.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(Path(daemons.folder, "lock")):
        yield daemons


def _assign(before: Cluster, wanted_host: str | None, daemons: Daemons) -> Cluster:
    """The same ports and secrets as last time where that can be, since other machines and old jobs know them."""
    running = {name for name in _SERVED_BY.values() if daemons.is_alive(name)}
    last_host = urlsplit(before.redis).hostname
    host = _check_host(wanted_host) if wanted_host else str(last_host) if running else LOOPBACK
    if running and host != last_host:
        raise InputError(f"The cluster is up at {last_host}. Run 'treetune cluster down' before changing --host.")
    ports: dict[str, int | None] = {}
    for name, server in _SERVED_BY.items():
        last = int(getattr(before, name).rpartition(":")[2] or 0)
        port = last if server in running else free_port([last, 0], host)
        while port in ports.values():
            port = free_port([0], host)
        ports[name] = port
    login = {}
    if host != LOOPBACK or before.mlflow_password:
        login = {"mlflow_username": "admin", "mlflow_password": before.mlflow_password or secrets.token_hex(16)}
    return Cluster(
        **{name: form.format(f"{host}:{ports[name]}") for name, form in _ADDRESSES.items()},
        ray_token=before.ray_token or secrets.token_hex(32),
        redis_password=before.redis_password or secrets.token_hex(16),
        **login,
    )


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
