"""Seeded data of any size, with which a machine can be checked or timed."""

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.preparing.splits import assign_folds
from treetune.inputs.problem import Feature, Problem, Task

_CLASSES = ("a", "b", "c", "d")


def made_up_table(n_rows: int, task: Task, n_columns: int = 20, n_folds: int = 1) -> Dataset:
    """Make a table of numbers, whose first four decide four classes or one target."""
    x = np.random.default_rng(0).normal(size=(n_rows, n_columns)).astype(np.float32)
    first = x[:, 0] + np.sin(2 * x[:, 1])
    second = x[:, 2] + x[:, 3] ** 2 - 1
    classes = 2 * (first > 0) + (second > 0)
    features = tuple(Feature(f"x{column}") for column in range(n_columns))
    folds = assign_folds(classes, n_folds, seed=0)
    if task == "classification":
        return Dataset(Problem(task, _CLASSES, n_rows, features), Examples(x, classes), folds)
    y = (first + second).astype(np.float64)[:, None]
    return Dataset(Problem(task, ("y",), n_rows, features), Examples(x, y), folds)


def made_up_images(n_images: int, side: int = 32) -> Dataset:
    """Make noisy colour images of waves, whose direction is one of four classes."""
    rng = np.random.default_rng(0)
    y = np.arange(n_images) % len(_CLASSES)
    down, across = np.mgrid[:side, :side]
    waves = np.sin(np.stack([down, across, down + across, down - across]), dtype=np.float32)[y][..., None]
    noise = rng.standard_normal((n_images, side, side, 3), dtype=np.float32)
    x = (128 + 15 * waves + 40 * noise).clip(0, 255).astype(np.uint8)
    problem = Problem("classification", _CLASSES, n_images, image_shape=(3, side, side))
    return Dataset(problem, Examples(x, y), assign_folds(y, 1, seed=0))
