"""What is fitted to a fold's training rows before a tree is trained on them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Problem
from treetune.models.outputs import SCORE_TIE
from treetune.models.training.device import Device
from treetune.models.training.encoder import Encoder
from treetune.models.training.rows import Batch, Rows, TrainingData, chunk_size_for

_MAX_FITTING_VALUES = 10_000_000


class Scaling(nn.Module):
    """All that is fitted to a fold's training rows before training: the encoder and the targets' scale."""

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Encoder, problem: Problem) -> None:
        super().__init__()
        self.task = problem.task
        self.encoder = encoder
        self.register_buffer("mean", torch.zeros(problem.n_outputs, dtype=torch.float64))
        self.register_buffer("std", torch.ones(problem.n_outputs, dtype=torch.float64))

    @property
    def _scales_targets(self) -> bool:
        return self.task == "regression" and not self.encoder.keeps_units

    def fit(self, dataset: Dataset, fold: int) -> None:
        """Fit the encoder to a bounded sample of the fold's training rows, and the targets' scale to all of them."""
        x = dataset.examples.x
        y = dataset.examples.y
        rows = dataset.training_rows(fold)
        stride = math.ceil(len(rows) * x[0].size / _MAX_FITTING_VALUES)
        sample = rows[::stride]
        self.encoder.fit(Examples(x[sample], y[sample]))
        if self._scales_targets:
            std = y[rows].std(axis=0)
            self.mean.copy_(torch.from_numpy(y[rows].mean(axis=0)))
            self.std.copy_(torch.from_numpy(np.where(std > 0, std, 1.0)))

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
        return TrainingData(
            self._encode_table(train, self.encoder.encode_training, device),
            self._encode_table(validation, self.encoder, device),
        )

    def all_rows(self, dataset: Dataset) -> Rows:
        """Return every row of a table, encoded and on the CPU."""
        raw = self._raw_rows(dataset.examples, dataset.all_rows())
        return self._encode_table(raw, self.encoder.encode_training, Device())

    def decode(self, output: Tensor) -> Tensor:
        """Turn a tree's output into probabilities, or into values in the user's units."""
        if self.task == "classification":
            scores = output.double()
            return (_with_ties(scores) if self.encoder.keeps_units else scores).softmax(-1)
        return output.double() * self.std + self.mean

    def _raw_rows(self, examples: Examples, rows: NDArray[np.intp]) -> Rows:
        """Return these rows with their inputs as the dataset holds them, and their targets scaled."""

        def fetch(index: Tensor) -> Batch:
            # Indexing in NumPy leaves the node's one shared, read-only copy of the data alone.
            chosen = rows[index.numpy()]
            target = torch.from_numpy(examples.y[chosen])
            if self._scales_targets:
                target = ((target - self.mean) / self.std).float()
            return torch.from_numpy(examples.x[chosen]), target

        return Rows(len(rows), fetch, chunk_size_for(examples.x[0].size))

    def _encode_table(self, raw: Rows, encode: Callable[[Tensor], Tensor], device: Device) -> Rows:
        # On the CPU: the encoder picks columns by Python lists, each of which would make the host wait for a GPU.
        encoded = _through(encode, raw).to(device)
        return encoded.cached() if self.encoder.worth_caching else encoded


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
