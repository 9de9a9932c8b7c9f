"""`treetune-ray`: Ray's own command line, without the defaults that contact other hosts.

It relies on private names of Ray, whose minor version is pinned for that.
"""

import os
import socket
import sys
from importlib.metadata import version
from pathlib import Path

from treetune.search.cluster.ray_api import VERSION_LABEL
from treetune.search.cluster.submission import PYTHON_VARIABLE
from treetune.search.system.offline import offline_environment, private_home_for_ray
from treetune.search.system.processes import short_scratch
from treetune.search.system.servers import LOOPBACK


def own_address(towards: str) -> str:
    """The address by which this machine reaches a host. Connecting a UDP socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((towards, 9))
        return str(probe.getsockname()[0])


def main() -> None:
    arguments = sys.argv[1:]
    scratch = _option(arguments, "--temp-dir")
    os.environ.update(offline_environment() | {PYTHON_VARIABLE: sys.executable, "RAY_worker_niceness": "0"})
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(Path("~/.ray/auth_token").expanduser()))
    if arguments[:1] == ["start"]:
        os.environ["HOME"] = str(private_home_for_ray(Path(scratch) if scratch else short_scratch()))
        _prepare_start(arguments)
    from ray.scripts.scripts import main as ray_main

    ray_main()


def _prepare_start(arguments: list[str]) -> None:
    address = _option(arguments, "--node-ip-address")
    if address is None:
        head = _option(arguments, "--address")
        address = own_address(head.rpartition(":")[0]) if head else socket.gethostbyname(socket.gethostname())
    labels = filter(None, [_option(arguments, "--labels"), f"{VERSION_LABEL}={version('treetune')}"])
    sys.argv += [f"--node-ip-address={address}", f"--labels={','.join(labels)}"]  # the last of each counts

    from ray._private import ray_constants, services
    from ray._private.node import Node

    # Ray refuses to join a cluster while it is kept from asking a public DNS server for its address.
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda *_: address or LOOPBACK  # type: ignore[attr-defined]
    Node.start_ray_client_server = lambda self: None  # type: ignore[method-assign]


def _option(arguments: list[str], name: str) -> str | None:
    for place, argument in enumerate(arguments):
        if argument.startswith(f"{name}="):
            return argument.partition("=")[2]
        if argument == name and place + 1 < len(arguments):
            return arguments[place + 1]
    return None


if __name__ == "__main__":
    main()
