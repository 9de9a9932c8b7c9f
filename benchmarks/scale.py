"""Time and memory of a search on made-up tables that are long, wide or of many classes. See docs/benchmarks.md."""

import argparse
import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import print_header, print_row, scratch_home, search

SHAPES = ((100_000, 20), (1_000_000, 20), (20_000, 100), (20_000, 1_000))
CLASSES = (100, 500)


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    """Five columns decide the class, and the others are noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns)).round(4)
    odds = 2 * x[:, 0] * x[:, 1] + 2 * np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) - x[:, 4] - 0.8
    pd.DataFrame(x).add_prefix("x").assign(y=odds > rng.logistic(size=n_rows)).to_csv(path, index=False)


def write_classes(path: Path, n_classes: int) -> None:
    """20,000 rows of 50 columns, in Gaussian blobs that a linear model tells apart almost perfectly."""
    rng = np.random.default_rng(0)
    classes = rng.integers(n_classes, size=20_000)
    x = rng.normal(size=(n_classes, 50))[classes] + rng.normal(size=(len(classes), 50))
    pd.DataFrame(x.round(3)).add_prefix("x").assign(y=[f"c{number}" for number in classes]).to_csv(path, index=False)


def memory_of_children() -> int:
    """Proportional set size, which counts a shared page once."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


def many_classes(budget: str) -> None:
    print_header("Classes", "Seconds", "Complete trials", "Accuracy of `best`", "Linear baseline", "Predictions, MB")
    for n_classes in CLASSES:
        with scratch_home() as home:
            write_classes(path := home / "table.csv", n_classes)
            result = search(path, "--target=y", f"--budget={budget}")
            largest = max(file.stat().st_size for file in home.glob("jobs/*/trials/*/*.np[yz]"))
            models = [result["picks"]["best"], result["baselines"].get("linear")]
            accuracies = [f"{model['val_accuracy']:.1%}" if model else "" for model in models]
            seconds = f"{result['wall_seconds']:.1f}"
            print_row([n_classes, seconds, result["trials"]["complete"], *accuracies, f"{largest / 10**6:.2f}"])


def many_cells(budget: str) -> None:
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
    parser.add_argument("--classes", action="store_true", help="many classes, in place of many rows and columns")
    parser.add_argument("--budget", help="default: 60s, or 20s with --classes")
    arguments = parser.parse_args()
    if arguments.classes:
        many_classes(arguments.budget or "20s")
    else:
        many_cells(arguments.budget or "60s")
