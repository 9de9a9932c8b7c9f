"""Trains the teacher, and has it label the real rows and the made-up ones."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.readable.learning.binning import Floats
from treetune.models.readable.learning.sample import Sample
from treetune.models.readable.learning.teacher.made_up_rows import make_up_rows
from treetune.models.readable.learning.teacher.network import TeacherNetwork
from treetune.models.settings.config import EmbeddingConfig
from treetune.models.tabular.encoders import DenseEncoder
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import train
from treetune.models.training.rows import Rows, TrainingData

_MIN_STEPS = 400
_HELD_OUT_SHARE = 0.1
_MIN_EPOCHS = 15
_ROWS_FOR_A_WIDE_NETWORK = 8_000
_TRAINING_TIME = 0.8  # the rest is for making up rows and labelling them


@dataclass(frozen=True)
class SoftLabels:
    """Made-up rows and the teacher's answers, which are probabilities or standardised targets as [rows, outputs]."""

    real_y: Floats
    """For the real training rows."""
    made_up_x: NDArray[np.float32]
    made_up_y: Floats
    val_loss: float
    """The teacher's own, on training rows that it held out."""


def label_with_teacher(
    sample: Sample, n_made_up: int, problem: Problem, rng: np.random.Generator, deadline: Deadline
) -> SoftLabels:
    """Train a teacher on the sample, make up `n_made_up` more rows, and label both."""
    encoder = DenseEncoder(problem)
    encoder.fit(sample.training)
    rows = _encoded(sample.training, encoder)
    n_real = rows.n
    # The fold's validation rows must have no say in when it stops.
    order = torch.from_numpy(rng.permutation(n_real))
    n_held_out = math.ceil(_HELD_OUT_SHARE * n_real)
    data = TrainingData(rows.take(order[n_held_out:]).cached(), rows.take(order[:n_held_out]).cached())
    config = _training_config(n_real)
    teacher = TeacherNetwork(problem, config, width=128 if n_real >= _ROWS_FOR_A_WIDE_NETWORK else 64)
    val_loss = train(teacher, data, config, deadline.share(_TRAINING_TIME))

    made_up_x = make_up_rows(sample.training.x, n_made_up, problem, rng)
    chunks = torch.from_numpy(np.concatenate([sample.training.x, made_up_x])).split(data.train.chunk_size)
    with torch.no_grad():
        y = torch.cat([teacher.soft_labels(encoder(chunk)) for chunk in chunks]).numpy()
    return SoftLabels(real_y=y[:n_real], made_up_x=made_up_x, made_up_y=y[n_real:], val_loss=val_loss)


def _training_config(n_rows: int) -> EmbeddingConfig:
    steps_per_epoch = math.ceil(n_rows / EmbeddingConfig.batch_size)
    epochs = max(_MIN_EPOCHS, _MIN_STEPS // steps_per_epoch)
    return EmbeddingConfig(embedding="periodic", learning_rate=0.02, weight_decay=0.1, epochs=epochs)


def _encoded(examples: Examples, encoder: DenseEncoder) -> Rows:
    y = torch.from_numpy(examples.y)
    rows = Rows.of(torch.from_numpy(examples.x), y.float() if y.ndim == 2 else y)
    return rows.map(lambda batch: (encoder(batch[0]), batch[1])).cached()
