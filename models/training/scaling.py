"""What is fitted to a fold's training rows before a tree is trained on them."""

import contextlib
import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Problem
from treetune.models.metrics import Aim
from treetune.models.outputs import SCORE_TIE
from treetune.models.settings.config import TargetScale
from treetune.models.training.device import Device
from treetune.models.training.encoder import Encoder
from treetune.models.training.rows import Batch, Rows, TrainingData, chunk_size_for
from treetune.models.training.targets.curved_scale import CurvedScale

_MAX_FITTING_VALUES = 10_000_000


class Scaling(nn.Module):
    """All that is fitted to a fold's training rows before training: the encoder and the targets' scale.

    Attributes:
        mean: Of each training target, in the user's units.
        std: Likewise. On the linear scale these two turn a tree's output into an answer.
        curve: What does so on a log or quantile scale.
        floor: The least answer for each target.
    """

    mean: Tensor
    std: Tensor
    floor: Tensor

    def __init__(self, encoder: Encoder, problem: Problem, target_scale: TargetScale = "linear") -> None:
        super().__init__()
        self.task = problem.task
        self.encoder = encoder
        self.register_buffer("mean", torch.zeros(problem.n_outputs, dtype=torch.float64))
        self.register_buffer("std", torch.ones(problem.n_outputs, dtype=torch.float64))
        floor = [0.0 if is_floored else -math.inf for is_floored in problem.never_negative]
        self.register_buffer("floor", torch.tensor(floor, dtype=torch.float64), persistent=False)
        self.curve = None if target_scale == "linear" else CurvedScale(target_scale, problem.n_outputs)

    @property
    def _scales_targets(self) -> bool:
        return self.task == "regression" and not self.encoder.keeps_units

    @property
    def output_unit(self) -> Tensor:
        """What one unit of a tree's output adds to each target, on the scale that it was trained on."""
        return self.std if self.curve is None else self.curve.spread

    def on_scale(self, name: str) -> str:
        """Say what `output_unit` is added to, for the target of that name."""
        if self.curve is None:
            return name
        return f"log({name})" if self.curve.kind == "log" else f"normal score({name})"

    def fit(self, dataset: Dataset, fold: int, aim: Aim = "mean") -> None:
        """Fit the targets' scale to the fold's training rows, and then the encoder to a bounded sample of them.

        A log or quantile scale will aim its answers at `aim`, and the encoder sees the targets on that scale.
        """
        x = dataset.examples.x
        y = dataset.examples.y
        rows = dataset.training_rows(fold)
        if self._scales_targets:
            std = y[rows].std(axis=0)
            self.mean.copy_(torch.from_numpy(y[rows].mean(axis=0)))
            self.std.copy_(torch.from_numpy(np.where(std > 0, std, 1.0)))
        if self.curve is not None:
            self.curve.fit(y[rows], aim)
        stride = math.ceil(len(rows) * x[0].size / _MAX_FITTING_VALUES)
        sample = rows[::stride]
        self.encoder.fit(Examples(x[sample], y[sample] if self.curve is None else self.curve.scores(y[sample])))

    def training_data(self, dataset: Dataset, fold: int, device: Device | None = None) -> TrainingData:
        """Return the fold's training and validation rows, encoded and with scaled targets.

        They are kept on `device` as far as it has room, and otherwise sent there batch by batch.
        """
        device = device or Device()
        train = self._raw_rows(dataset.examples, dataset.training_rows(fold))
        validation = self._raw_rows(dataset.examples, dataset.validation_rows(fold))
        if dataset.examples.x.ndim == 4:
            encoder = device.twin(self.encoder)
            return TrainingData(_encode_images(train, encoder, device), _encode_images(validation, encoder, device))
        on_host = TrainingData(_through(self.encoder.encode_training, train), _through(self.encoder, validation))
        if device.is_gpu and self.encoder.worth_caching and on_host.train.to(device).fits():
            with contextlib.suppress(RuntimeError, TypeError):  # as from an encoder that needs NumPy
                return self._encoded_on(device, train, validation)
        return TrainingData(self._kept_on(device, on_host.train), self._kept_on(device, on_host.validation))

    def all_rows(self, dataset: Dataset) -> Rows:
        """Return every row of a table, encoded and on the CPU."""
        raw = self._raw_rows(dataset.examples, dataset.all_rows())
        return self._kept_on(Device(), _through(self.encoder.encode_training, raw))

    def decode(self, output: Tensor) -> Tensor:
        """Turn a tree's output into probabilities, or into values in the user's units."""
        if self.task == "classification":
            scores = output.double()
            return (_with_ties(scores) if self.encoder.keeps_units else scores).softmax(-1)
        values = output.double() * self.std + self.mean if self.curve is None else self.curve(output)
        return torch.maximum(values, self.floor)

    def _raw_rows(self, examples: Examples, rows: NDArray[np.intp]) -> Rows:
        """Return these rows with their inputs as the dataset holds them, and their targets scaled."""

        def fetch(index: Tensor) -> Batch:
            # Indexing in NumPy leaves the node's one shared, read-only copy of the data alone.
            chosen = rows[index.numpy()]
            target = torch.from_numpy(examples.y[chosen])
            if self.curve is not None:
                target = torch.from_numpy(self.curve.scores(examples.y[chosen])).float()
            elif self._scales_targets:
                target = ((target - self.mean) / self.std).float()
            return torch.from_numpy(examples.x[chosen]), target

        return Rows(len(rows), fetch, chunk_size_for(examples.x[0].size))

    def _encoded_on(self, device: Device, train: Rows, validation: Rows) -> TrainingData:
        """Encode a table once, on a GPU. Batch by batch, the encoder's lists of columns would make the host wait."""
        encoder = device.twin(self.encoder)
        return TrainingData(
            _through(encoder.encode_training, train.to(device)).cached(),
            _through(encoder, validation.to(device)).cached(),
        )

    def _kept_on(self, device: Device, encoded: Rows) -> Rows:
        return encoded.to(device).cached() if self.encoder.worth_caching else encoded.to(device)


def _with_ties(scores: Tensor) -> Tensor:
    """Raise scores to the highest where only rounding parts them, as it does 0.1 + 0.2 and 0.3."""
    highest = scores.amax(-1, keepdim=True)
    return torch.where(scores >= highest - SCORE_TIE, highest, scores)


def _encode_images(raw: Rows, encoder: Encoder, device: Device) -> Rows:
    """Keep the encoded images where that pays and they fit. Failing that, a GPU may have room for the raw ones."""
    encoded = _through(encoder, raw.to(device))
    if encoder.worth_caching and encoded.fits():
        return encoded.cached()
    if device.is_gpu:
        return _through(encoder, raw.to(device).cached())
    return encoded


def _through(encode: Callable[[Tensor], Tensor], raw: Rows) -> Rows:
    return raw.map(lambda batch: (encode(batch[0]), batch[1]))
