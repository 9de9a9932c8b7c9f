"""What a log or quantile `target_scale` is worth, alone and in a blend, on validation rows. See docs/benchmarks.md."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_header, print_row, table_suite

from treetune.inputs.dataset import Dataset
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import Array, get_metric
from treetune.models.registry import FAMILIES
from treetune.models.settings.default_spaces import table_training
from treetune.workers.folds.trainer import FoldTrainer
from treetune.workers.messages import TrialOrder
from treetune.workers.process import prepare_process

TABLES = ("videogame_sales", "king_county", "bike_sharing", "california_housing", "employee_salaries", "cpu_activity")
FOREST = {"mode": "grown", "target_means": "many", "word_score": True, "column_share": 0.5, "rounds": 600}
TREENET = {"numbers": "rank", "embedding": "bins", "n_bins": 32, "depth": 2, "share_depth": 2, "width": 96}


def predictions(dataset: Dataset, family: str, params: dict[str, Any], metric: str, seed: int, n_folds: int) -> Array:
    trainer = FoldTrainer(TrialOrder(0, family, FAMILIES[family].configure(params), metric, seed), dataset)
    return np.concatenate([trainer.train(fold).predictions for fold in range(n_folds)])


def ratios(dataset: Dataset, family: str, params: dict[str, Any], metric: str, n_folds: int) -> list[float]:
    """Each scale's error over the linear one's; then the same for even blends with a linear model of another seed."""
    y = np.concatenate([dataset.examples.y[dataset.validation_rows(fold)] for fold in range(n_folds)])
    error = get_metric(metric).error
    linear, log, quantile = (
        predictions(dataset, family, params | {"target_scale": scale}, metric, 0, n_folds)
        for scale in ("linear", "log", "quantile")
    )
    alone = [error(y, curved) / error(y, linear) for curved in (log, quantile)]
    if metric != "rmse":
        return alone
    partner = predictions(dataset, family, params, metric, 1, n_folds)
    return alone + [error(y, (curved + partner) / 2) / error(y, (linear + partner) / 2) for curved in (log, quantile)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--metric", default="rmse")
    parser.add_argument("--folds", type=int, default=3, help="how many of the five folds to train")
    given = parser.parse_args()
    prepare_process()
    blends = ("Log, blended", "Quantile, blended") if given.metric == "rmse" else ()
    print_header("Table", "Skew", "Family", "Log", "Quantile", *blends)
    for table in table_suite(given.data, "bench", TABLES):
        file = given.data / "tables" / table["name"] / "train.csv"
        data = prepare_table(file, [table["target"]], task=table["task"], n_folds=5).dataset
        if get_metric(given.metric).is_defined_for(data.examples.y):
            for name, pins in (("dndt", FOREST), ("treenet", table_training(data.problem) | TREENET)):
                cells = (f"{ratio:.3f}" for ratio in ratios(data, name, pins, given.metric, given.folds))
                print_row([table["name"], f"{data.problem.skew:.1f}", name, *cells])
