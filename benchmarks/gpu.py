"""A GPU against one CPU core, for all four families: speed, models a second, utilisation, and agreement.

It makes its own data and uses only treetune.models and treetune.inputs. See docs/gpus.md.
"""

import argparse
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset
from treetune.inputs.preparing.made_up import made_up_images, made_up_table
from treetune.models.base.learner import FitContext, SerialMapper, StagedLearner
from treetune.models.loading import load_member
from treetune.models.metrics import accuracy
from treetune.models.model import Model
from treetune.models.registry import get_family
from treetune.models.training.deadline import Deadline
from treetune.models.training.device import Device
from treetune.models.training.loop import Run
from treetune.models.training.stacked.stack import train_stacked

N_FOLDS = 5
TRIALS_ON_A_GPU = 4
BUSY_SECONDS = 8.0
TABLE = {"batch_size": 512, "epochs": 4}
IMAGES = {"batch_size": 128, "epochs": 2, "augment": "shift"}
GROWTH = {"growth_epochs": 1, "max_levels": 2, "candidate_seeds": 2}
CONVOLUTIONS = {"router": "conv", "transformer": "conv", "solver": "gap", "batch_norm": True, "width": 32}
# The same weights must answer alike. Two trainings differ more: by dropout's draws, and by bfloat16.
MAX_ANSWER_GAP = 1e-3
MAX_SCORE_GAP = 0.05


@dataclass(frozen=True)
class Case:
    """A family's config, and the made-up data that it trains on: a table for that task, or images like CIFAR's."""

    family: str
    kind: str
    params: dict[str, Any]
    n_rows: int = 0

    @property
    def dataset(self) -> Dataset:
        return make_dataset(self.kind, self.n_rows)


CASES = [
    Case("treenet", "classification", {**TABLE, "embedding": "periodic"}),
    Case("treenet", "regression", {**TABLE, "embedding": "bins"}),
    Case("dndt", "classification", {**TABLE, "mode": "joint", "trees": 64, "learning_rate": 0.03}),
    Case("dndt", "regression", {**TABLE, "mode": "joint", "trees": 64, "learning_rate": 0.03}),
    Case("ant", "classification", {**TABLE, **GROWTH, "embedding": "periodic"}),
    Case("ant", "regression", {**TABLE, **GROWTH}),
    Case("treenet", "images", {**IMAGES, "width": 16}),
    Case("ant", "images", {**IMAGES, **GROWTH, **CONVOLUTIONS, "max_levels": 1}),
    Case("prototree", "images", {**IMAGES, "depth": 3, "width": 64}),
]


@dataclass(frozen=True)
class Outcome:
    """One model's training on one device.

    Args:
        seconds: To train, and to predict the validation rows.
        score: The accuracy or the R² on those rows.
        gap_on_cpu: The largest change in an answer once the model is saved and loaded on the CPU.
        graphed_steps: How many steps came from a CUDA graph.
    """

    seconds: float
    score: float
    gap_on_cpu: float
    graphed_steps: int


@cache
def make_dataset(kind: str, n_rows: int) -> Dataset:
    return made_up_images(n_rows // 10) if kind == "images" else made_up_table(n_rows, kind, n_folds=N_FOLDS)


def train_folds(case: Case, folds: Sequence[int], device: Device) -> list[Model]:
    """Train as a trial does: these folds as one batched model if the family can, and otherwise the first of them."""
    dataset = case.dataset
    family = get_family(case.family)
    config = family.configure(case.params)
    learner = family.learner(config, dataset.problem)
    is_batched = len(folds) > 1 and isinstance(learner, StagedLearner) and learner.can_stack
    scalings = []
    started = []
    for fold in folds:
        scalings.append(scaling := learner.scaling())
        scaling.fit(dataset, fold)
        data = scaling.training_data(dataset, fold, device)
        images = dataset.training_rows(fold)
        context = FitContext(
            SerialMapper(data),
            training_images=lambda index, rows=images: torch.from_numpy(dataset.examples.x[rows[index]]),
        )
        if not is_batched:
            return [Model(case.family, config, scaling, learner.fit(data, context).tree, device=device)]
        started.append(learner.start(data, context))
    train_stacked([Run(start.tree, start.data) for start in started], config, Deadline())
    trees = [learner.finish(start).tree for start in started]
    return [Model(case.family, config, *own, device=device) for own in zip(scalings, trees, strict=True)]


def warm_up(case: Case, share: float) -> None:
    """Load a case's code and kernels, in a process that is set up as a worker is."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    train_folds(replace(case, n_rows=1000, params=case.params | {"epochs": 1}), [0], Device.find(share))


def train_one(case: Case, share: float) -> Outcome:
    """Train one model on that share of the GPU, or with 0 on one core."""
    warm_up(case, share)
    dataset = case.dataset
    rows = dataset.validation_rows(0)
    x, y = dataset.examples.x[rows], dataset.examples.y[rows]
    device = Device.find(share)
    torch.manual_seed(0)
    started = time.perf_counter()
    (model,) = train_folds(case, [0], device)
    predicted = model.predict(x)  # which also waits for the GPU
    seconds = time.perf_counter() - started
    gap = np.abs(load_member(model.to_saved(), dataset.problem).predict(x) - predicted).max()
    score = 1 - np.square(y - predicted).mean() / y.var() if case.kind == "regression" else accuracy(y, predicted)
    return Outcome(seconds, float(score), float(gap), device.graphed_steps)


def keep_training(case: Case, share: float, all_ready: Any) -> float:
    """Train trial after trial beside the other processes, and return this one's models a second."""
    warm_up(case, share)
    sample = case.dataset.examples.x[:1]
    all_ready.wait(120)
    started = time.perf_counter()
    n_models = 0
    while time.perf_counter() - started < BUSY_SECONDS:
        models = train_folds(case, range(case.dataset.n_folds), Device.find(share))
        models[-1].predict(sample)
        n_models += len(models)
    return n_models / (time.perf_counter() - started)


@contextmanager
def watching_utilisation() -> Iterator[list[int]]:
    """Yield a list that, after the block, holds the percentages which nvidia-smi read during it."""
    readings: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield readings
        return
    query = ["--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield readings
        finally:
            watcher.terminate()
        readings += [int(word) for word in watcher.communicate()[0].split() if word.isdecimal()]


def fill_the_gpu(case: Case, share: float, workers: ProcessPoolExecutor, manager: Any) -> tuple[float, str]:
    """Run as many trials at once as a search would, and return their models a second and the utilisation."""
    all_ready = manager.Barrier(TRIALS_ON_A_GPU + 1)
    running = [workers.submit(keep_training, case, share / TRIALS_ON_A_GPU, all_ready) for _ in range(TRIALS_ON_A_GPU)]
    all_ready.wait(120)
    with watching_utilisation() as readings:
        time.sleep(BUSY_SECONDS)
    return sum(each.result() for each in running), f"{statistics.mean(readings):.0f}%" if readings else "unknown"


def gpu_cells(case: Case, cpu: Outcome, share: float, workers: ProcessPoolExecutor, manager: Any) -> list[str]:
    gpu = train_one(case, share)
    Device.find(share).release()
    models_a_second, utilisation = fill_the_gpu(case, share, workers, manager)
    agrees = gpu.gap_on_cpu <= MAX_ANSWER_GAP and abs(gpu.score - cpu.score) <= MAX_SCORE_GAP
    one_model = [f"{gpu.score:.3f}", f"{cpu.seconds / gpu.seconds:.1f}", str(gpu.graphed_steps)]
    many = [f"{models_a_second:.2f}", f"{models_a_second * cpu.seconds:.1f}", utilisation]
    return [*one_model, *many, "yes" if agrees else f"NO ({gpu.gap_on_cpu:.0e})"]


def main() -> int:
    """Print the table, and return 1 if the GPU fails or disagrees with the CPU in any case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of the table; there are a tenth as many images")
    parser.add_argument("--epochs", type=int, help="default: 4 on the table, 2 on images")
    parser.add_argument("--share", type=float, default=1.0, help="of the GPU's memory")
    options = parser.parse_args()
    has_gpu = Device.find(options.share).is_gpu
    print(f"GPU: {torch.cuda.get_device_name()}" if has_gpu else "There is no GPU here, so only the CPU half runs.")
    columns = ["Family", "Data", "One core, models a second", "Its score"]
    if has_gpu:
        columns += ["GPU's score", "Speed of one model", "Graphed steps"]
        columns += ["Models a second", "Over one core", "Utilisation", "Agrees"]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    all_agree = True
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(TRIALS_ON_A_GPU, spawning) as workers, spawning.Manager() as manager:
        for case in CASES:
            epochs = options.epochs or case.params["epochs"]
            case = replace(case, n_rows=options.rows, params=case.params | {"epochs": epochs})
            cpu = train_one(case, share=0.0)
            cells = [case.family, case.kind, f"{1 / cpu.seconds:.3f}", f"{cpu.score:.3f}"]
            if has_gpu:
                try:
                    cells += gpu_cells(case, cpu, options.share, workers, manager)
                except Exception as error:  # the other cases may still work
                    cells.append(f"FAILED: {error!r}")
                all_agree &= cells[-1] == "yes"
            print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
