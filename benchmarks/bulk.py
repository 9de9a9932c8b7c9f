"""Time and memory of `treetune predict`, from one row to millions. See docs/benchmarks.md."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_header, print_row, scratch_home, search

ROWS = (200_000, 2_000_000)
REPEATS_OF_ONE_ROW = 5


def applicants(n_rows: int) -> pd.DataFrame:
    """An id, eight numbers, two categories and a class."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 8)).round(3)
    plan, region = rng.integers(4, size=n_rows), rng.integers(30, size=n_rows)
    odds = x[:, 0] * x[:, 1] + np.abs(x[:, 2]) - x[:, 3] + plan / 2 - 2
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(
            id=np.char.zfill(np.arange(n_rows).astype(str), 9),
            plan=np.char.add("plan ", plan.astype(str)),
            region=np.char.add("region ", region.astype(str)),
            y=odds > rng.logistic(size=n_rows),
        )
    )


def predict(*arguments: object) -> tuple[float, int]:
    """Return the command's seconds, and its peak resident memory in MB."""
    # A child's peak starts at its parent's, so a small process stands between.
    command = ["/usr/bin/time", "--format=%M", sys.executable, "-P", "-m", "treetune", "predict", *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, int(done.stderr.split()[-1]) // 1000


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with scratch_home() as home:
        os.chdir(home)
        applicants(10_000).drop(columns="id").to_csv("train.csv", index=False)
        job = search(Path("train.csv"), "--target=y", "--budget=30s")["job"]
        for n_rows in (1, *ROWS):
            applicants(n_rows).to_csv(f"{n_rows}.csv", index=False)
        print_header("Pick", "One row, s", *(f"{n:,} rows, {unit}" for n in ROWS for unit in ("s", "MB")))
        for pick in ("scorecard", "readable", "best"):
            model = f"{job}:{pick}"
            cells = [f"{statistics.median(predict(model, '1.csv')[0] for _ in range(REPEATS_OF_ONE_ROW)):.1f}"]
            for n_rows in ROWS:
                seconds, megabytes = predict(model, f"{n_rows}.csv", "--keep=id", "--out=scores.parquet")
                cells += [f"{seconds:.1f}", f"{megabytes:,}"]
            print_row([f"`{pick}`", *cells])
