"""Time and peak memory with the usual amount of data and with ten times as much. See docs/benchmarks.md."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil
from bulk import applicants
from harness import cluster, print_header, print_row, scratch_home, search
from PIL import Image

from treetune.search.system.addresses import current_cluster
from treetune.search.system.daemons import Daemons

SMALL_LIMIT_GB = "0.15"
NO_CACHE = {"TREETUNE_FEATURE_CACHE_GB": "0"}  # the larger set begins as the smaller does


def watched(*arguments: object, others: Iterable[Daemons] = (), **environment: str) -> list[object]:
    """Run a command. Return its seconds, and in MB the most that one process held alone and that all held together."""
    command = [sys.executable, "-P", "-m", "treetune", *map(str, arguments)]
    started = time.perf_counter()
    most_alone = 0
    most_together = 0
    with psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None:
            sizes = []
            with contextlib.suppress(psutil.Error):
                processes = {running, *running.children(recursive=True)}
                for daemons in others:
                    processes.update(*(daemon.processes() for daemon in daemons.all().values()))
                sizes = [process.memory_full_info() for process in processes]
            most_alone = max([most_alone, *(size.rss - size.shared for size in sizes)])
            most_together = max(most_together, sum(size.pss for size in sizes))
            time.sleep(1)
    if running.returncode:
        raise SystemExit(f"{command} failed.")
    return [f"{time.perf_counter() - started:.0f}", most_alone // 10**6, most_together // 10**6]


def scoring(home: Path) -> None:
    with cluster(slots=2):
        applicants(10_000).drop(columns="id").to_csv(home / "train.csv", index=False)
        job = search(home / "train.csv", "--target=y", "--families=treenet", "--trials=1")["job"]
        for n_rows in (200_000, 2_000_000):
            applicants(n_rows).to_parquet(path := home / f"{n_rows}.parquet")
            flags = ["--keep=id", f"--out={home}/scores-{n_rows}", f"--address={current_cluster().ray}"]
            cells = watched("predict", job, path, *flags, others=[Daemons(home / "cluster")])
            print_row(["`predict` on a cluster", f"{n_rows:,} rows", *cells])


def sampling(home: Path) -> None:
    for n_rows in (400_000, 4_000_000):
        applicants(n_rows).drop(columns="id").to_csv(path := home / "table.csv", index=False)
        flags = ["--target=y", "--families=treenet", "--trials=1", "--set=treenet.epochs=3"]
        cells = watched("search", path, *flags, TREETUNE_MEMORY_GB=SMALL_LIMIT_GB)
        print_row(["A search on a sample", f"{n_rows:,} rows", *cells])


def photos(home: Path) -> None:
    rng = np.random.default_rng(0)
    for n_photos in (500, 5_000):
        for number in range(n_photos):
            path = home / f"photos-{n_photos}" / f"class {number % 4}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(64 * (1 + number % 4), size=(28, 28, 3), dtype=np.uint8)).resize(
                (224, 224)
            ).save(path)
        pins = {"backbone": "resnet18.a1_in1k", "mirror": "false", "epochs": 2}
        flags = ["--families=prototree", "--trials=1", "--folds=1"]
        flags += [f"--set=prototree.{name}={value}" for name, value in pins.items()]
        print_row(
            ["A search on photos", f"{n_photos:,} photos", *watched("search", path.parents[1], *flags, **NO_CACHE)]
        )


PARTS = {part.__name__: part for part in (scoring, sampling, photos)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    print_header("Work", "Size", "Seconds", "One process's own memory, MB", "All together, MB")
    for name in given.parts:
        with scratch_home() as scratch:
            PARTS[name](scratch)
