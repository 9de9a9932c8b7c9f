"""The default search, and each family alone, on the ten `bench` tables. See docs/benchmarks.md."""

import argparse
import csv
from pathlib import Path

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


def each_family(data: Path, only: list[str], budget: str) -> None:
    print_header("Table", *FAMILIES, "constant")
    for table in table_suite(data, "bench", only):
        with scratch_home():
            results = [search_table(data, table, "--budget", budget, "--families", name) for name in FAMILIES]
        errors = [result["picks"]["best"]["test_error"] for result in results]
        print_row([table["name"], *errors, results[0]["baselines"]["constant"]["test_error"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["default", "families"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    options = parser.parse_args()
    (default_search if options.part == "default" else each_family)(options.data, options.only, options.budget)
