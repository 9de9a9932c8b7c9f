"""What each part of a TreeNet for tables is worth, on validation rows alone. See docs/benchmarks.md."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from direct import on_each_core, train
from harness import print_header, print_row, table_suite

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS

BASE: dict[str, Any] = {
    "numbers": "rank",
    "embedding": "bins",
    "n_bins": 32,
    "depth": 2,
    "share_depth": 2,
    "heads": 4,
    "width": 96,
    "epochs": 15,
    "target_means": "none",
    "crosses": 0,
}
CHANGES: dict[str, dict[str, Any]] = {
    "None": {},
    "AdamW, not SOAP": {"optimizer": "adamw", "learning_rate": 0.01, "epochs": 20},
    "No embedding": {"embedding": "none", "epochs": 20},
    "SiLU, not ReLU": {"activation": "silu"},
    "Robust scaling, not ranks": {"numbers": "robust"},
    "With `exact_values`": {"exact_values": True},
}
SECONDS = 3


def errors(data: Path, table: dict[str, Any]) -> list[float]:
    file = data / "tables" / table["name"] / "train.csv"
    prepared, metric = (
        prepare_table(file, [table["target"]], task=table["task"], n_folds=1),
        DEFAULT_METRICS[table["task"]],
    )
    return [train(prepared, "treenet", BASE | pins, seconds=SECONDS)[1].scores[metric] for pins in CHANGES.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    measured = np.array(list(on_each_core(partial(errors, folder), table_suite(folder, "bench"))))
    print_header("Change", "Geometric mean", "Best", "Worst")
    for change, ratios in list(zip(CHANGES, (measured / measured[:, :1]).T, strict=True))[1:]:
        print_row([change, *(f"{ratio:.3f}" for ratio in (np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()))])
