"""The report's baselines on the `bench` tables: test error beside other tools', and CPU time. See docs/report.md."""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import sklearn.ensemble  # noqa: F401  (its import is not part of any one table's time)
from harness import print_header, print_row, stored_peers, table_suite

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS, get_metric
from treetune.search.results.comparing.baselines import Baselines

PEERS = {"linear": "linear", "cart": "cart32", "boosted": "lightgbm"}


def main(data: Path, budget: float) -> None:
    stored = stored_peers(data).error
    print_header("Table", *(f"{name} / {peer}" for name, peer in PEERS.items()), "CPU seconds")
    rows = []
    for table in table_suite(data, "bench", list(stored["linear"].index)):
        folder = data / "tables" / table["name"]
        prepared = prepare_table(folder / "train.csv", [table["target"]], task=table["task"], test=folder / "test.csv")
        metric, started = get_metric(DEFAULT_METRICS[table["task"]]), time.process_time()
        (baselines := Baselines(prepared.dataset, prepared.test, metric, budget)).start()
        scores, _ = baselines.finish(600)
        errors = {name: score.test_error for name, score in scores.items()}  # a costly baseline is left out
        ratios = [errors.get(name, math.nan) / stored[peer, table["name"]] for name, peer in PEERS.items()]
        rows.append([*ratios, time.process_time() - started])
        print_row([table["name"], *(f"{value:.2f}" for value in rows[-1])])
    print_row(["geometric mean", *(f"{mean:.2f}" for mean in np.exp(np.nanmean(np.log(rows), axis=0)))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", type=float, default=60, help="The search's, in seconds.")
    options = parser.parse_args()
    main(options.data, options.budget)
