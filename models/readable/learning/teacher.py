"""More rows for a small table: made up between near neighbours, and labelled by a soft network.

A hard tree's lower splits see few rows and fit their noise. Fitted to a smoother model's answers on many rows, the
same tree does better on new ones (Breiman and Shang, "Born again trees", 1996).
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.parts import Parts
from treetune.models.readable.learning.table import Floats
from treetune.models.tabular.encoders import DenseEncoder
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import train
from treetune.models.training.rows import Rows, TrainingData

_LEAST_STEPS, _LEAST_EPOCHS = 400, 15
_ROWS_FOR_A_WIDE_NETWORK = 8_000
_BLOCK_ROWS = 128  # a row's neighbour is the nearest of so many, drawn at random
_MIXED_SHARE = 0.4
_MANY_VALUES = 20


@dataclass(frozen=True)
class Lesson:
    x: NDArray[np.float32]
    """The made-up rows."""
    answers: Floats
    """Probabilities or standardised targets: for the training rows, then for the made-up ones."""
    val_loss: float


def teach(
    training: Examples,
    validation: Examples,
    n_rows: int,
    problem: Problem,
    rng: np.random.Generator,
    deadline: Deadline,
) -> Lesson:
    """A regression's targets must be standardised."""
    encoder = DenseEncoder(problem)
    encoder.fit(training)

    def encoded(examples: Examples) -> Rows:
        y = torch.from_numpy(examples.y)
        raw = Rows.of(torch.from_numpy(examples.x), y.float() if y.ndim == 2 else y)
        return raw.map(lambda batch: (encoder(batch[0]), batch[1])).cached()

    data = TrainingData(encoded(training), encoded(validation))
    config = ANTConfig(
        embedding="periodic",
        width=128 if data.train.n >= _ROWS_FOR_A_WIDE_NETWORK else 64,
        learning_rate=0.02,
        weight_decay=0.1,
        epochs=max(_LEAST_EPOCHS, _LEAST_STEPS // math.ceil(data.train.n / ANTConfig.batch_size)),
    )
    network = Parts(config, problem).tree({"edge": [config.width] * 2})
    val_loss = train(network, data, config, deadline.share(0.8))
    x = _between_neighbours(training.x, n_rows, problem, rng)
    with torch.no_grad():
        chunks = torch.from_numpy(np.concatenate([training.x, x])).split(data.train.chunk_size)
        outputs = torch.cat([network(encoder(chunk)) for chunk in chunks]).double()
    return Lesson(x, (outputs.softmax(1) if problem.task == "classification" else outputs).numpy(), val_loss)


def _between_neighbours(
    x: NDArray[np.float32], n_rows: int, problem: Problem, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Each takes some of its cells from, or from near, a similar row's, much as in MUNGE (Buciluă et al., 2006)."""
    distinct = [np.unique(values, return_inverse=True, return_counts=True) for values in x.T]
    ranks = np.column_stack([(counts.cumsum() - counts / 2)[inverse] for _, inverse, counts in distinct]) / len(x)
    size = min(_BLOCK_ROWS, len(x))
    n_blocks = -(-n_rows // size)
    own = np.concatenate([rng.permutation(len(x)) for _ in range(-(-n_blocks * size // len(x)))])
    own = own[: n_blocks * size].reshape(n_blocks, size)
    points = torch.from_numpy(ranks[own]).float()
    nearest = (torch.cdist(points, points) + 1e6 * torch.eye(size)).argmin(2).numpy()
    first, second = x[own.ravel()[:n_rows]], x[np.take_along_axis(own, nearest, 1).ravel()[:n_rows]]
    smooth = [
        not feature.n_categories and len(values) > _MANY_VALUES
        for feature, (values, _, _) in zip(problem.features, distinct, strict=True)
    ]
    blended = first + rng.uniform(0, 1, first.shape).astype(np.float32) * (second - first)
    mixed = np.where(rng.random(first.shape) < _MIXED_SHARE, second, first)
    # A zero is often a state of its own, such as "none", and not the end of a range.
    blends = np.array(smooth) & (first != 0) & (second != 0) & ~np.isnan(blended)
    return np.asarray(np.where(blends, blended, mixed))
