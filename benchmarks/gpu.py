"""A GPU against one CPU core, for all four families: training speed, and whether the answers agree.

It makes its own data and uses only treetune.models and treetune.inputs. See docs/gpus.md.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.preparing.splits import assign_folds
from treetune.inputs.problem import Feature, Problem
from treetune.models.base.learner import FitContext, SerialMapper
from treetune.models.loading import load_member
from treetune.models.metrics import accuracy
from treetune.models.model import Model
from treetune.models.registry import get_family
from treetune.models.training.device import Device

CLASSES = ("a", "b", "c", "d")
GROWTH = {"growth_epochs": 1, "max_levels": 2}
CONVOLUTIONS = {"router": "conv", "transformer": "conv", "solver": "gap", "batch_norm": True, "width": 32}
CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("ant", "table", {**GROWTH, "embedding": "periodic"}),
    ("dndt", "table", {"mode": "joint", "trees": 128, "learning_rate": 0.03}),
    ("treenet", "table", {"embedding": "periodic"}),
    ("ant", "images", {**GROWTH, **CONVOLUTIONS, "batch_size": 64}),
    ("prototree", "images", {"depth": 3, "width": 64}),
    ("treenet", "images", {"width": 16, "batch_size": 64}),
]
# The same weights must answer alike. Two trainings differ more: by dropout's draws, and by bfloat16.
MAX_PROBABILITY_GAP = 1e-3
MAX_ACCURACY_GAP = 0.05


@dataclass(frozen=True)
class Outcome:
    """One training on one device.

    Args:
        seconds: To train, and to predict the validation rows.
        accuracy: On those rows.
        gap_on_cpu: The largest change in a probability once the model is saved and loaded on the CPU.
    """

    seconds: float
    accuracy: float
    gap_on_cpu: float


def make_dataset(kind: str, n_rows: int) -> Dataset:
    """Make a seeded table, or noisy images of waves, with four classes."""
    rng = np.random.default_rng(0)
    if kind == "table":
        x = rng.normal(size=(n_rows, 20)).astype(np.float32)
        y = 2 * (x[:, 0] + np.sin(2 * x[:, 1]) > 0) + (x[:, 2] + x[:, 3] ** 2 > 1)
        problem = Problem("classification", CLASSES, n_rows, tuple(Feature(f"x{column}") for column in range(20)))
    else:
        y = rng.integers(len(CLASSES), size=n_rows)
        down, across = np.mgrid[:32, :32]
        waves = np.sin(np.stack([down, across, down + across, down - across]))[y][..., None]
        x = (128 + 15 * waves + rng.normal(0, 40, (n_rows, 32, 32, 3))).clip(0, 255).astype(np.uint8)
        problem = Problem("classification", CLASSES, n_rows, image_shape=(3, 32, 32))
    return Dataset(problem, Examples(x, y), assign_folds(y, 1, seed=0))


def run(name: str, params: dict[str, Any], dataset: Dataset, device: Device) -> Outcome:
    """Train the family `name` with `params` on `device`, and score it."""
    family = get_family(name)
    examples = dataset.examples
    config = family.configure(params)
    torch.manual_seed(0)
    scaling = family.learner(config, dataset.problem).scaling()
    scaling.fit(dataset, 0)
    started = time.perf_counter()
    data = scaling.training_data(dataset, 0, device)
    context = FitContext(
        SerialMapper(data),
        training_images=lambda index: torch.from_numpy(dataset.images(dataset.training_rows(0)[index.numpy()])),
    )
    fit = family.learner(config, dataset.problem).fit(data, context)
    model = Model(name, config, scaling, fit.tree, device=device)
    rows = dataset.validation_rows(0)
    predicted = model.predict(examples.x[rows])  # which also waits for the GPU
    seconds = time.perf_counter() - started
    on_cpu = load_member(model.to_saved(), dataset.problem).predict(examples.x[rows])
    return Outcome(seconds, accuracy(examples.y[rows], predicted), float(np.abs(on_cpu - predicted).max()))


def run_warm(name: str, kind: str, params: dict[str, Any], dataset: Dataset, share: float) -> Outcome:
    """Run a case on that share of the GPU, or with 0 on the CPU, after a tiny run that loads its code and kernels."""
    run(name, params | {"epochs": 1}, make_dataset(kind, 200), Device.find(share))
    return run(name, params, dataset, Device.find(share))


def cells_of(outcome: Outcome) -> list[str]:
    """Format the seconds and the accuracy."""
    return [f"{outcome.seconds:.1f}", f"{outcome.accuracy:.1%}"]


def main() -> int:
    """Print the table, and return 1 if the GPU disagrees with the CPU in any case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000, help="of the table; there are a tenth as many images")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--share", type=float, default=1.0, help="of the GPU's memory")
    options = parser.parse_args()
    torch.set_num_threads(1)  # as a worker has it
    torch.set_flush_denormal(True)
    has_gpu = Device.find(options.share).is_gpu
    print(f"GPU: {torch.cuda.get_device_name()}" if has_gpu else "There is no GPU here, so only the CPU half runs.")
    columns = ["Family", "Data", "CPU seconds", "CPU accuracy"]
    if has_gpu:
        columns += ["GPU seconds", "GPU accuracy", "Speed-up", "Largest gap on a CPU", "Agrees"]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    all_agree = True
    for name, kind, pins in CASES:
        dataset = make_dataset(kind, options.rows if kind == "table" else options.rows // 10)
        params = pins | {"epochs": options.epochs}
        cpu = run_warm(name, kind, params, dataset, share=0.0)
        cells = [name, kind, *cells_of(cpu)]
        if has_gpu:
            gpu = run_warm(name, kind, params, dataset, options.share)
            agrees = gpu.gap_on_cpu <= MAX_PROBABILITY_GAP and abs(gpu.accuracy - cpu.accuracy) <= MAX_ACCURACY_GAP
            cells += cells_of(gpu)
            cells += [f"{cpu.seconds / gpu.seconds:.1f}", f"{gpu.gap_on_cpu:.1e}", "yes" if agrees else "NO"]
            all_agree &= agrees
        print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
