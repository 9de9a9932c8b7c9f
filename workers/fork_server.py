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

from treetune.workers import fork_client
from treetune.workers.process import importing_quickly

_PRELOADED = ("treetune.workers.trainable", "treetune.workers.trial", "treetune.workers.mapping")


def start_fork_server(address: Path) -> None:
    """Call it before this process starts a thread or connects to Ray. `address` must be in a private folder."""
    from ray._private import ray_constants

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        if not os.fork():
            _serve(listener)
    own_script = Path(ray_constants.__file__).parent / "workers" / ray_constants.SETUP_WORKER_FILENAME
    os.environ.update({fork_client.ADDRESS_VARIABLE: str(address), fork_client.FALLBACK_VARIABLE: str(own_script)})
    ray_constants.SETUP_WORKER_FILENAME = fork_client.__file__


def _serve(listener: socket.socket) -> NoReturn:
    """Neither the server nor a worker may ever return into the code of the process that it was forked from."""
    try:
        os.environ["OMP_NUM_THREADS"] = "1"
        with importing_quickly():
            for module in _PRELOADED:
                import_module(module)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers need no reaping
        while True:
            with listener.accept()[0] as client:
                if not os.fork():
                    listener.close()
                    _become_worker(client)
                    break
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _become_worker(client: socket.socket) -> None:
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
