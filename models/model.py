"""One trained model: an encoder, a tree and the targets' scale."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import unknown_name
from treetune.inputs.problem import Problem
from treetune.models.saved import SavedMember
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.settings.config import TrainingConfig
from treetune.models.tabular.encoders import Encoder
from treetune.models.training.device import Device, device_of, send
from treetune.models.training.neural_tree import NeuralTree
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
        return TrainingData(_encode_table(train, self.encoder, device), _encode_table(validation, self.encoder, device))

    def decode(self, output: Tensor) -> Tensor:
        """Turn a tree's output into probabilities, or into values in the user's units."""
        if self.task == "classification":
            return output.double().softmax(-1)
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


def _encode_table(raw: Rows, encoder: Encoder, device: Device) -> Rows:
    # On the CPU: a table's encoder picks columns by Python lists, each of which would make the host wait for a GPU.
    encoded = _through(encoder, raw).to(device)
    return encoded.cached() if encoder.worth_caching else encoded


def _encode_images(raw: Rows, encoder: Encoder, device: Device) -> Rows:
    """Keep the encoded images where that pays and they fit. Failing that, a GPU may have room for the raw ones."""
    encoded = _through(encoder, raw.to(device))
    if encoder.worth_caching and encoded.fits():
        return encoded.cached()
    if device.is_gpu:
        return _through(encoder, raw.to(device).cached())
    return encoded


def _through(encoder: Encoder, raw: Rows) -> Rows:
    return raw.map(lambda batch: (encoder(batch[0]), batch[1]))


class Model(nn.Module):
    """A tree with its scaling: from rows as the dataset holds them to probabilities, or values in the user's units.

    Args:
        family: The family's public name.
        config: The settings that the tree was trained with.
        scaling: The fitted encoder and targets' scale.
        tree: The trained tree.
        backbone: The frozen network whose features the model takes in place of images.
        device: The trial's device, which remembers how often its memory ran out.
    """

    def __init__(
        self,
        family: str,
        config: TrainingConfig,
        scaling: Scaling,
        tree: NeuralTree,
        backbone: FrozenBackbone | None = None,
        device: Device | None = None,
    ) -> None:
        super().__init__()
        self.device = device or Device()
        self.family = family
        self.config = config
        self.scaling = scaling
        self.tree = tree
        self.backbone = backbone

    def forward(self, x: Tensor) -> Tensor:
        """Return probabilities or values [B, outputs] for one batch."""
        return self.scaling.decode(self.tree(self.scaling.encoder(x)))

    def predict(self, x: NDArray[Any], inference: str | None = None) -> NDArray[np.float64]:
        """Return probabilities or values [N, outputs], by the tree's `forward` or by one of its `inferences`."""
        if inference is None:
            return self._in_chunks(self.tree, x)
        inferences = self.tree.inferences()
        if inference not in inferences:
            raise unknown_name(f"{self.family} inference", inference, inferences)
        return self._in_chunks(inferences[inference], x)

    def predict_heads(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return each head's own probabilities or values, [N, heads, outputs]."""
        return self._in_chunks(lambda rows: self.tree.head_outputs(rows).transpose(0, 1), x)

    def to_saved(self) -> SavedMember:
        """Return the model as plain data, from which `load_member` builds it again."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        weights = safetensors.torch.save(tensors)
        backbone = self.backbone.key if self.backbone else None
        return SavedMember(self.family, asdict(self.config), self.tree.structure(), weights, backbone)

    @torch.no_grad()
    def _in_chunks(self, answer: Callable[[Tensor], Tensor], x: NDArray[Any]) -> NDArray[np.float64]:
        """Encode `x`, apply `answer` and decode, a chunk at a time.

        The scaling is always on the CPU. The tree is on a GPU for as long as a trial has it there.
        """
        self.eval()
        where = device_of(self.tree)
        device = self.device if self.device.where == where else Device(where)

        def answer_all() -> list[Tensor]:
            size = device.chunk_size(chunk_size_for(x[0].size))
            outputs = []
            for start in range(0, len(x), size):
                encoded = self.scaling.encoder(torch.tensor(x[start : start + size]))
                outputs.append(answer(send(encoded, where)))
            return outputs

        output = torch.cat(device.retrying(answer_all))
        return self.scaling.decode(output.cpu()).numpy()
