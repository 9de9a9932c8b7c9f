"""Running the command line as a user would, and printing results."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
import psutil


class Stopwatch:
    """Wall time, and the share of the cores' time that a virtual machine's host gave to others meanwhile."""

    def __enter__(self) -> Self:
        self._started, self._steal = time.perf_counter(), getattr(psutil.cpu_times(), "steal", 0.0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._started
        steal = getattr(psutil.cpu_times(), "steal", 0.0) - self._steal
        self.stolen = f"{steal / (self.seconds * psutil.cpu_count()):.0%}"


@contextmanager
def scratch_home() -> Iterator[Path]:
    """A new, empty `TREETUNE_HOME`, as on a first run."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["TREETUNE_HOME"] = home
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        yield Path(home)


@contextmanager
def cluster(slots: int) -> Iterator[None]:
    """Run a cluster on this machine that claims `slots` cores."""

    def command(*arguments: str) -> None:
        subprocess.run([sys.executable, "-P", "-m", "treetune", "cluster", *arguments], check=True, stdout=sys.stderr)

    command("up", f"--cpus={slots}", "--gpus=0")
    try:
        yield
    finally:
        command("down")


def search(data: Path, *arguments: object) -> dict[str, Any]:
    """The result of `treetune search --json`, with `wall_seconds` and `stolen` as measured from outside."""
    command = [sys.executable, "-P", "-m", "treetune", "search", str(data), *map(str, arguments), "--json"]
    with Stopwatch() as watch:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return {**json.loads(done.stdout), "wall_seconds": watch.seconds, "stolen": watch.stolen}


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(_format, cells)) + " |", flush=True)


def _format(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:#.4g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def save_chart(path: Path) -> None:
    """Write matplotlib's current figure as an SVG file that is the same each time, and whose text stays text."""
    import matplotlib.pyplot as plt

    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "treetune"}):
        plt.savefig(path, metadata={"Date": None})


def table_suite(data: Path, suite: str, only: Sequence[str] = ()) -> list[dict[str, Any]]:
    tables = json.loads((data / "tables" / "index.json").read_text())
    return [table for table in tables if table["suite"] == suite and (not only or table["name"] in only)]


def stored_peers(data: Path) -> pd.DataFrame:
    """Return other tools' stored test `error` and `accuracy`, by peer and table."""
    return pd.read_csv(data / "peers.csv", index_col=["peer", "table"])


def search_table(data: Path, table: dict[str, Any], *arguments: object) -> dict[str, Any]:
    folder, target = data / "tables" / table["name"], table["target"]
    targets = target if isinstance(target, str) else ",".join(target)
    given = ["--target", targets, "--task", table["task"], "--test", folder / "test.csv"]
    return search(folder / "train.csv", *given, *arguments)
