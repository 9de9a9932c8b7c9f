"""Four folds as one batched model against one after another, by the size of a step. See docs/benchmarks.md."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from harness import print_header, print_row

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.learner import FitContext, SerialMapper
from treetune.models.registry import FAMILIES
from treetune.models.training.stacked.payoff import stacking_pays, step_bytes
from treetune.workers.folds.trainer import FoldTrainer
from treetune.workers.messages import TrialOrder
from treetune.workers.process import prepare_process

FOLDS = range(1, 5)
N_COLUMNS = 10
STEPS_AN_EPOCH = 10
NETWORK = {"embedding": "periodic", "optimizer": "soap", "depth": 2, "heads": 4}
CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("One DNDT of 243 leaves", "dndt", {"mode": "tree", **{f"cuts.x{column}": 2 for column in range(5)}}),
    ("TreeNet of width 32, batches of 64", "treenet", NETWORK | {"width": 32, "batch_size": 64}),
    ("TreeNet of width 96, batches of 64", "treenet", NETWORK | {"width": 96, "share_depth": 2, "batch_size": 64}),
    ("TreeNet of width 96", "treenet", NETWORK | {"width": 96, "share_depth": 2}),
    ("128 DNDTs of 4 leaves", "dndt", {"trees": 128, "columns_per_tree": 2}),
    ("TreeNet of width 128, batches of 512", "treenet", NETWORK | {"width": 128, "batch_size": 512}),
    ("96 DNDTs of 32 leaves", "dndt", {"trees": 96, "columns_per_tree": 5}),
]


def make_trainer(family: str, params: dict[str, Any], gpus: float) -> FoldTrainer:
    """Return a trainer on a seeded table of five folds, with as many rows as make `STEPS_AN_EPOCH` batches."""
    config = FAMILIES[family].configure(params)
    x = np.random.default_rng(0).normal(size=(config.batch_size * STEPS_AN_EPOCH * 5 // 4, N_COLUMNS))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] * x[:, 1] + np.sin(x[:, 2]) > 0)
    dataset = prepare_table(table, ["y"], n_folds=5).dataset
    return FoldTrainer(TrialOrder(0, family, config, "log_loss", seed=0, gpus=gpus), dataset)


def step_and_choice(trainer: FoldTrainer) -> tuple[float, str]:
    """Return the megabytes of one fold's step, and the way that a trial takes."""
    scaling = trainer.learner.scaling()
    scaling.fit(trainer.dataset, 0)
    data = scaling.training_data(trainer.dataset, 0, trainer.device)
    start = trainer.learner.start(data, FitContext(SerialMapper(data)))
    step = start.tree.to(data.device.where), start.data.train, start.config.batch_size
    return step_bytes(*step) / 1e6, "batched" if stacking_pays(*step, len(FOLDS)) else "separate"


def least_seconds(trainer: FoldTrainer, repeats: int) -> tuple[float, float]:
    """Time both ways in turns: by CPU time, which a busy machine changes least, or on a GPU by the clock."""
    clock = time.perf_counter if trainer.device.is_gpu else time.process_time

    def seconds(work: Callable[[], object]) -> float:
        began = clock()
        work()
        return clock() - began

    separate = []
    batched = []
    for _ in range(repeats):
        separate.append(seconds(lambda: [trainer.train(number) for number in FOLDS]))
        batched.append(seconds(lambda: trainer.train_stacked(FOLDS)))
    return min(separate), min(batched)


def main(epochs: int, repeats: int, gpus: float) -> None:
    """Print a line for each case."""
    prepare_process()
    print_header("Model", "A step's MB", "Separate, s", "Batched, s", "Speed-up", "A trial takes")
    for name, family, params in CASES:
        trainer = make_trainer(family, params | {"epochs": epochs}, gpus)
        megabytes, choice = step_and_choice(trainer)
        separate, batched = least_seconds(trainer, repeats)
        print_row([name, f"{megabytes:.2f}", f"{separate:.2f}", f"{batched:.2f}", f"{separate / batched:.2f}", choice])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gpus", type=float, default=0.0, help="the share of a GPU to train on")
    options = parser.parse_args()
    main(options.epochs, options.repeats, options.gpus)
