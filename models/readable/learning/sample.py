"""The rows that one fit uses, as NumPy arrays."""

from dataclasses import dataclass

import numpy as np
import torch

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.readable.learning.binning import Floats
from treetune.models.training.rows import Rows

_TRAINING_ROWS_A_VALIDATION_ROW = 4


@dataclass(frozen=True)
class TargetScale:
    """What undoes the standardising of a regression's targets, as [outputs]. For classes it changes nothing."""

    mean: Floats
    spread: Floats


@dataclass(frozen=True)
class Sample:
    """Training and validation rows. Inputs are in the user's units, and a regression's targets are standardised."""

    training: Examples
    validation: Examples
    scale: TargetScale


def draw_sample(training_rows: Rows, validation_rows: Rows | None, problem: Problem, max_rows: int) -> Sample:
    """Take at most `max_rows` training rows, and validation rows, if there are any, in proportion."""
    training = _examples(training_rows, max_rows)
    validation = Examples(training.x[:0], training.y[:0])
    if validation_rows is not None:
        validation = _examples(validation_rows, max_rows // _TRAINING_ROWS_A_VALIDATION_ROW)
    if problem.task == "classification":
        return Sample(training, validation, TargetScale(np.zeros(problem.n_outputs), np.ones(problem.n_outputs)))
    spread = training.y.std(0)
    scale = TargetScale(training.y.mean(0), np.where(spread > 0, spread, 1.0))
    return Sample(_standardised(training, scale), _standardised(validation, scale), scale)


def target_matrix(examples: Examples, n_outputs: int) -> Floats:
    """Return the targets as [rows, outputs], in which classes are one-hot."""
    if examples.y.ndim == 2:
        return np.asarray(examples.y, np.float64)
    return np.asarray(examples.y[:, None] == np.arange(n_outputs), np.float64)


def _examples(rows: Rows, max_rows: int) -> Examples:
    x_chunks, y_chunks = zip(*rows.sample(max_rows).chunks(), strict=True)
    return Examples(torch.cat(x_chunks).numpy(), torch.cat(y_chunks).numpy())


def _standardised(examples: Examples, scale: TargetScale) -> Examples:
    return Examples(examples.x, (examples.y - scale.mean) / scale.spread)
