"""Time and memory of a search on long and on wide made-up tables. See docs/benchmarks.md."""

import argparse
import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import print_header, print_row, scratch_home, search

SHAPES = ((100_000, 20), (1_000_000, 20), (20_000, 100), (20_000, 1_000))


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    """Five columns decide the class, and the others are noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns)).round(4)
    odds = 2 * x[:, 0] * x[:, 1] + 2 * np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) - x[:, 4] - 0.8
    pd.DataFrame(x).add_prefix("x").assign(y=odds > rng.logistic(size=n_rows)).to_csv(path, index=False)


def memory_of_children() -> int:
    """Proportional set size, which counts a shared page once."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


def main(budget: str) -> None:
    print_header(
        "Rows", "Columns", "CSV, MB", "Seconds", "Peak memory, MB", "Complete trials", "`best`", "Boosted trees"
    )
    for n_rows, n_columns in SHAPES:
        with scratch_home() as home, ThreadPoolExecutor(1) as background:
            write_table(path := home / "table.csv", n_rows, n_columns)
            running, peak = background.submit(search, path, "--target=y", f"--budget={budget}"), 0
            while wait([running], timeout=1).not_done:
                peak = max(peak, memory_of_children())
            result = running.result()
            costs = [path.stat().st_size // 10**6, f"{result['wall_seconds']:.1f}", peak // 10**6]
            errors = [result["picks"]["best"]["val_error"], result["baselines"].get("boosted", {}).get("val_error", "")]
            print_row([n_rows, n_columns, *costs, result["trials"]["complete"], *errors])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="60s")
    main(parser.parse_args().budget)
