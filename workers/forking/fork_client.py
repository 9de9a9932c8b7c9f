"""What an embedded Ray runs to start a worker: it asks `fork_server` for one, and lives as long as that does.

It imports only the standard library, to start in milliseconds.
"""

import argparse
import contextlib
import json
import os
import socket
import sys

ADDRESS_VARIABLE = "TREETUNE_FORK_SERVER"
FALLBACK_VARIABLE = "TREETUNE_RAY_WORKER_SCRIPT"
STANDARD_FILES = (0, 1, 2)
TAKEN = b"+"
_INTERPRETER_FLAGS = ("-s", "-S")


def main() -> None:
    """Have the fork server start the worker that Ray asks for. If it cannot, run Ray's own script instead."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    options, command = parser.parse_known_args()
    arguments = [part for part in command if part not in _INTERPRETER_FLAGS]
    environment = {**os.environ, **json.loads(options.context).get("env_vars", {})}
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[ADDRESS_VARIABLE])
        socket.send_fds(server, [b"\0"], STANDARD_FILES)
        server.sendall(json.dumps([arguments, environment]).encode())
        server.shutdown(socket.SHUT_WR)
        if server.recv(1) == TAKEN:
            server.recv(1)  # until the worker ends
            return
    os.execv(sys.executable, [sys.executable, os.environ[FALLBACK_VARIABLE], *sys.argv[1:]])


if __name__ == "__main__":
    main()
