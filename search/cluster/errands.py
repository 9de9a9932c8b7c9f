"""A program that the head runs for a command, and the reports that it sends back through its output."""

import contextlib
import json
import math
import time
import uuid
from collections.abc import Generator, Sequence
from typing import Any

from treetune.search.cluster.node import module_command
from treetune.search.cluster.ray_api import RayApi
from treetune.search.errors import ClusterError

_MARK = "treetune reports: "
_POLL_SECONDS = 0.5


def report(news: object) -> None:
    """On the head: send something that JSON can hold. None ends the errand."""
    print(f"\n{_MARK}{json.dumps(news)}", flush=True)


def run_errand(
    ray: RayApi, name: str, module: str, arguments: Sequence[str] = (), seconds: float = math.inf
) -> Generator[Any, None, None]:
    """Have the head run a module, and yield its reports as they come. If the caller leaves early, it is stopped.

    Raises:
        ClusterError: It ended before its last report, or took over `seconds`.
    """
    submission_id = f"treetune-{name}-{uuid.uuid4().hex}"
    ray.submit(submission_id, module_command(module, *arguments), name)
    give_up = time.monotonic() + seconds
    lines: list[str] = []
    n_yielded = 0
    has_ended = False
    try:
        while not has_ended and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
            has_ended = ray.has_ended(submission_id)
            *lines, _ = ray.output(submission_id).split("\n")  # the last may be half written
            reports = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
            for news in reports[n_yielded:]:
                if news is None:
                    return
                yield news
            n_yielded = len(reports)
        last_line = next((line for line in reversed(lines) if line and not line.startswith(_MARK)), "")
        raise ClusterError(f"The head could not finish {name}, which is {submission_id} among Ray's jobs. {last_line}")
    except BaseException:
        with contextlib.suppress(ClusterError):
            ray.stop(submission_id)
        raise
