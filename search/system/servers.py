"""Ports for the servers that treetune starts, and waiting until one answers."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterable
from http.client import HTTPConnection, HTTPException

LOOPBACK = "127.0.0.1"
START_SECONDS = 180


def free_port(candidates: Iterable[int], host: str = LOOPBACK) -> int | None:
    """Return the first of the ports that can be listened on, if any. 0 stands for any free port."""
    for port in candidates:
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            return int(probe.getsockname()[1])
    return None


def answers(port: int, path: str = "/health", host: str = LOOPBACK) -> bool:
    """Tell whether an HTTP server answers a GET of `path` with status 200."""
    with contextlib.closing(HTTPConnection(host, port, timeout=2)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def wait_until(is_ready: Callable[[], bool], is_alive: Callable[[], bool]) -> bool:
    """Wait for a server to be ready. Return False if it ends first, or takes too long."""
    give_up = time.monotonic() + START_SECONDS
    while not is_ready():
        if not is_alive() or time.monotonic() > give_up:
            return False
        time.sleep(0.2)
    return True
