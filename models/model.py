"""One trained model: an encoder, a tree and the targets' scale."""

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
        x, y = dataset.examples.x, dataset.examples.y
        rows = dataset.training_rows(fold)
        sample = rows[:: -(-len(rows) * x[0].size // _MAX_FITTING_VALUES)]
        self.encoder.fit(Examples(x[sample], y[sample]))
        if self._scales_targets:
            std = y[rows].std(axis=0)
            self.mean.copy_(torch.from_numpy(y[rows].mean(axis=0)))
            self.std.copy_(torch.from_numpy(np.where(std > 0, std, 1.0)))

    def training_data(self, dataset: Dataset, fold: int, device: Device | None = None) -> TrainingData:
        """Kept on `device` as far as it has room, and otherwise sent there batch by batch."""
        x, y, place = dataset.examples.x, dataset.examples.y, device or Device()
        encoder = place.twin(self.encoder) if x.ndim == 4 else self.encoder

        def encode(batch: Batch) -> Batch:
            return encoder(batch[0]), batch[1]

        def encoded(rows: NDArray[np.intp]) -> Rows:
            def fetch(index: Tensor) -> Batch:
                # Indexing in NumPy leaves the node's one shared, read-only copy of the data alone.
                chosen = rows[index.numpy()]
                target = torch.from_numpy(y[chosen])
                if self._scales_targets:
                    target = ((target - self.mean) / self.std).float()
                return torch.from_numpy(x[chosen]), target

            raw = Rows(len(rows), fetch, chunk_size_for(x[0].size))
            # A table's encoder picks columns by Python lists, each of which would make the host wait for a GPU.
            lazy = raw.to(place).map(encode) if x.ndim == 4 else raw.map(encode).to(place)
            if encoder.worth_caching and lazy.fits():
                return lazy.cached()
            return raw.to(place).cached().map(encode) if x.ndim == 4 and place.is_gpu else lazy

        return TrainingData(encoded(dataset.training_rows(fold)), encoded(dataset.validation_rows(fold)))

    def decode(self, output: Tensor) -> Tensor:
        """A tree's output as probabilities, or as values in the user's units."""
        if self.task == "classification":
            return output.double().softmax(-1)
        return output.double() * self.std + self.mean


class Model(nn.Module):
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
        self.family, self.config = family, config
        self.scaling, self.tree = scaling, tree
        self.backbone = backbone

    def forward(self, x: Tensor) -> Tensor:
        return self.scaling.decode(self.tree(self.scaling.encoder(x)))

    def predict(self, x: NDArray[Any], inference: str | None = None) -> NDArray[np.float64]:
        """[N, outputs] for rows as the dataset holds them, by `forward` or by one of the tree's `inferences`."""
        others = self.tree.inferences()
        if inference is not None and inference not in others:
            raise unknown_name(f"{self.family} inference", inference, others)
        answer = self.tree if inference is None else others[inference]
        return self._in_chunks(answer, x)

    def predict_heads(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """[N, heads, outputs]"""
        return self._in_chunks(lambda rows: self.tree.head_outputs(rows).transpose(0, 1), x)

    @torch.no_grad()
    def _in_chunks(self, answer: Callable[[Tensor], Tensor], x: NDArray[Any]) -> NDArray[np.float64]:
        """The scaling is always on the CPU. The tree is on a GPU for as long as a trial has it there."""
        self.eval()
        where = device_of(self.tree)
        device = self.device if self.device.where == where else Device(where)

        def outputs() -> list[Tensor]:
            size = device.chunk_size(chunk_size_for(x[0].size))
            chunks = (self.scaling.encoder(torch.tensor(x[i : i + size])) for i in range(0, len(x), size))
            return [answer(send(chunk, where)) for chunk in chunks]

        return self.scaling.decode(torch.cat(device.retrying(outputs)).cpu()).numpy()

    def to_saved(self) -> SavedMember:
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        backbone = self.backbone.key if self.backbone else None
        content = safetensors.torch.save(weights)
        return SavedMember(self.family, asdict(self.config), self.tree.structure(), content, backbone)
