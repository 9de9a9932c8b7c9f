"""One trained model: an encoder, a tree and the targets' scale."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import unknown_name
from treetune.inputs.files import progress
from treetune.models.saved import SavedMember
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.settings.config import TrainingConfig
from treetune.models.training.device import Device, device_of, send
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import chunk_size_for
from treetune.models.training.scaling import Scaling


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
            return self._answers(self.tree, x)
        inferences = self.tree.inferences()
        if inference not in inferences:
            raise unknown_name(f"{self.family} inference", inference, inferences)
        return self._answers(inferences[inference], x)

    def predict_heads(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return each head's own probabilities or values, [N, heads, outputs]."""
        return self._answers(lambda rows: self.tree.head_outputs(rows).transpose(0, 1), x)

    def calibrate(self, held_out: Examples) -> None:
        """Aim the way back from a log or quantile scale, by rows that the tree was not trained on."""
        if self.scaling.curve is not None:
            self.scaling.curve.calibrate(self._outputs(self.tree, held_out.x).numpy(), held_out.y)

    def to_saved(self) -> SavedMember:
        """Return the model as plain data, from which `load_member` builds it again."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        weights = safetensors.torch.save(tensors)
        backbone = self.backbone.key if self.backbone else None
        return SavedMember(self.family, asdict(self.config), self.tree.structure(), weights, backbone)

    def _answers(self, answer: Callable[[Tensor], Tensor], x: NDArray[Any]) -> NDArray[np.float64]:
        return self.scaling.decode(self._outputs(answer, x)).numpy()

    @torch.no_grad()
    def _outputs(self, answer: Callable[[Tensor], Tensor], x: NDArray[Any]) -> Tensor:
        """Encode `x` and apply `answer`, a chunk at a time.

        The scaling is always on the CPU. The tree is on a GPU for as long as a trial has it there.
        """
        self.eval()
        where = device_of(self.tree)
        device = self.device if self.device.where == where else Device(where)

        def answer_all() -> list[Tensor]:
            size = device.chunk_size(chunk_size_for(x[0].size))
            outputs = []
            starts = range(0, len(x), size)
            for start in progress.counting("Predicting", starts) if x.ndim == 4 else starts:
                encoded = self.scaling.encoder(torch.tensor(x[start : start + size]))
                outputs.append(answer(send(encoded, where)))
            return outputs

        return torch.cat(device.retrying(answer_all)).cpu()
