"""The default search, and each family alone, on the ten `bench` tables. See docs/benchmarks.md."""

import argparse
import csv
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from direct import held_out_test, on_each_core, train
from harness import print_header, print_row, scratch_home, search_table, table_suite

from treetune.inputs.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS, get_metric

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


def family_errors(data: Path, table: dict[str, Any]) -> list[object]:
    folder = data / "tables" / table["name"]
    prepared = prepare_table(
        folder / "train.csv", [table["target"]], task=table["task"], test=folder / "test.csv", n_folds=1
    )
    test, metric = held_out_test(prepared), get_metric(DEFAULT_METRICS[table["task"]])
    answers = [train(prepared, family, {"epochs": 20})[0].predict_encoded(test.x) for family in FAMILIES]
    y = prepared.dataset.examples.y
    constant = y.mean(axis=0) if table["task"] == "regression" else np.bincount(y) / len(y)
    return [table["name"], *(metric.error(test.y, a) for a in [*answers, np.tile(constant, (len(test.y), 1))])]


def each_family(data: Path, only: list[str]) -> None:
    """One short trial, so that the result does not depend on the clock."""
    print_header("Table", *FAMILIES, "constant")
    for row in on_each_core(partial(family_errors, data), table_suite(data, "bench", only)):
        print_row(row)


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
