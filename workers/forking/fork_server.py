"""Ray's workers as forks of one process that has already imported Ray and torch.

Each would otherwise spend about six seconds of the budget on those imports. Ray starts `fork_client.py` in a worker's
place, and that hands over the command line, the environment and the output files.
"""

import json
import os
import runpy
import signal
import socket
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from treetune.workers import ray_internals
from treetune.workers.forking import fork_client
from treetune.workers.process import importing_quickly

_PRELOADED = ("treetune.workers.lane", "treetune.workers.trial", "treetune.workers.mapping")


def start_fork_server(address: Path) -> None:
    """Fork the server, and have the Ray that this process starts later get its workers there.

    Call it before this process starts a thread or connects to Ray.

    Args:
        address: Where to make the server's socket. It must be in a private folder.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        if os.fork() == 0:
            _serve(listener)
    rays_own_script = ray_internals.replace_worker_script(Path(fork_client.__file__))
    os.environ[fork_client.ADDRESS_VARIABLE] = str(address)
    os.environ[fork_client.FALLBACK_VARIABLE] = str(rays_own_script)


def _serve(listener: socket.socket) -> NoReturn:
    """Fork a worker for each client. Neither it nor the server may return into the code that forked the server."""
    try:
        os.environ["OMP_NUM_THREADS"] = "1"
        with importing_quickly():
            for module in _PRELOADED:
                import_module(module)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers need no reaping
        while True:
            client, _ = listener.accept()
            with client:
                if os.fork() == 0:
                    listener.close()
                    _become_worker(client)
                    break
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _become_worker(client: socket.socket) -> None:
    """Take on the client's files, command line and environment, and run Ray's worker."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    _, files, _, _ = socket.recv_fds(client, 1, len(fork_client.STANDARD_FILES))
    for file, number in zip(files, fork_client.STANDARD_FILES, strict=True):
        os.dup2(file, number)
        os.close(file)
    with client.makefile("rb") as stream:
        sys.argv, environment = json.load(stream)
    os.environ.clear()
    os.environ.update(environment)
    client.sendall(fork_client.TAKEN)
    runpy.run_path(sys.argv[0], run_name="__main__")
