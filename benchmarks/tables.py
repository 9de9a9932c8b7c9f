"""The default search, and each family alone, on the ten `bench` tables. See docs/benchmarks.md."""

import argparse
import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import print_header, print_row, scratch_home, search_table, table_suite

FAMILIES = ("ant", "dndt", "treenet")
PEERS = ("cart32", "linear")


def default_search(data: Path, only: list[str], budget: str) -> None:
    with (data / "peers.csv").open() as file:
        peers = {(row["table"], row["peer"]): float(row["error"]) for row in csv.DictReader(file)}
    print_header("Table", "best", "single", *PEERS, "Complete", "Pruned", "Failed", "Seconds", "Stolen")
    for table in table_suite(data, "bench", only):
        with scratch_home():
            result = search_table(data, table, "--budget", budget)
        errors = [result["picks"][pick]["test_error"] for pick in ("best", "single")]
        errors += [peers[table["name"], peer] for peer in PEERS]
        print_row(
            [table["name"], *errors, *result["trials"].values(), f"{result['wall_seconds']:.1f}", result["stolen"]]
        )


def each_family(data: Path, only: list[str]) -> None:
    """One short trial, so that the result does not depend on the clock and two can run at a time."""

    def one_trial(table: dict[str, Any], family: str) -> dict[str, Any]:
        flags = [f"--families={family}", f"--set={family}.epochs=20", "--trials=1", "--folds=1", "--workers=1"]
        return search_table(data, table, *flags)

    print_header("Table", *FAMILIES, "constant")
    with scratch_home(), ThreadPoolExecutor(2) as pool:
        tables = table_suite(data, "bench", only)
        runs = [[pool.submit(one_trial, table, family) for family in FAMILIES] for table in tables]
        for table, own in zip(tables, runs, strict=True):
            errors = [run.result()["picks"]["best"]["test_error"] for run in own]
            print_row([table["name"], *errors, own[0].result()["baselines"]["constant"]["test_error"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["default", "families"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    options = parser.parse_args()
    if options.part == "default":
        default_search(options.data, options.only, options.budget)
    else:
        each_family(options.data, options.only)
