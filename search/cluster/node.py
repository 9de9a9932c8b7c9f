"""`treetune-ray`: Ray's own command line, without the defaults that contact other hosts."""

import os
import shlex
import socket
import sys
from importlib.metadata import version
from pathlib import Path

from treetune.search.system.offline import offline_environment, private_home_for_ray
from treetune.search.system.processes import short_scratch
from treetune.search.system.servers import LOOPBACK
from treetune.workers import ray_internals
from treetune.workers.checking.gpu_census import take_gpu_census

PYTHON_VARIABLE = "TREETUNE_PYTHON"
"""In a node's environment: the interpreter that has treetune, which a job's coordinator must run on."""
VERSION_LABEL = "treetune-version"
"""Among a node's labels: the version of treetune that started it."""
PROTOCOL_LABEL = "treetune-protocol"
# Nodes send each other pickles, which name modules. Count up when a class that a trial is sent or returns moves.
_PROTOCOL = 2


def module_command(module: str, *arguments: str) -> str:
    """Return the shell command by which a node runs one of treetune's modules."""
    return f'"${{{PYTHON_VARIABLE}:-python}}" -P -m {shlex.join([module, *arguments])}'


def own_address(towards: str) -> str:
    """Return the address by which this machine reaches the host `towards`. Connecting a UDP socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((towards, 9))
        return str(probe.getsockname()[0])


def main() -> None:
    """Run the `ray` command with this process's arguments."""
    arguments = sys.argv[1:]
    os.environ.update(offline_environment() | ray_internals.NODE_SETTINGS)
    os.environ[PYTHON_VARIABLE] = sys.executable
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(Path("~/.ray/auth_token").expanduser()))
    if arguments[:1] == ["start"]:
        _prepare_start(arguments)
    ray_internals.run_command_line()


def _prepare_start(arguments: list[str]) -> None:
    """Give the node a private home, its address, the GPUs that work, and a label with treetune's version."""
    given_scratch = _option(arguments, "--temp-dir")
    scratch = Path(given_scratch) if given_scratch else short_scratch()
    os.environ["HOME"] = str(private_home_for_ray(scratch))

    address = _node_address(arguments)
    labels = f"{VERSION_LABEL}={version('treetune')},{PROTOCOL_LABEL}={_PROTOCOL}"
    given_labels = _option(arguments, "--labels")
    if given_labels:
        labels = f"{given_labels},{labels}"
    sys.argv += [f"--node-ip-address={address}", f"--labels={labels}"]  # the last of each counts
    if _option(arguments, "--num-gpus") is None:
        gpus = take_gpu_census()
        sys.argv.append(f"--num-gpus={gpus.n_usable}")
        if gpus.warning:
            print(f"Warning: {gpus.warning}", file=sys.stderr)
    ray_internals.fix_node_address(address or LOOPBACK)
    ray_internals.skip_client_server()


def _node_address(arguments: list[str]) -> str:
    given = _option(arguments, "--node-ip-address")
    if given is not None:
        return given
    head = _option(arguments, "--address")
    if head:
        return own_address(head.rpartition(":")[0])
    return socket.gethostbyname(socket.gethostname())


def _option(arguments: list[str], name: str) -> str | None:
    """Return the value that a command line gives an option, as `NAME=VALUE` or as `NAME VALUE`."""
    for place, argument in enumerate(arguments):
        if argument.startswith(f"{name}="):
            return argument.partition("=")[2]
        if argument == name and place + 1 < len(arguments):
            return arguments[place + 1]
    return None


if __name__ == "__main__":
    main()
