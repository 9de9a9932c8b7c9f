"""Pretrained timm networks, cut into a frozen part and stages to tune."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor, nn

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.training.device import Device, device_of, send

_BATCH_SIZE = 8


def fetch_weights(backbone: FrozenBackbone) -> bytes:
    """The feature layers' weights as safetensors: from the user's file, or through timm's download cache."""
    import timm

    if not timm.is_model(backbone.name):
        raise unknown_name("timm backbone", backbone.name, timm.list_models(pretrained=True))
    overlay = None
    if backbone.file:
        if not Path(backbone.file).expanduser().is_file():
            raise InputError(f"There is no file {backbone.file}, which backbone_file names.")
        overlay = {"file": str(Path(backbone.file).expanduser())}
    try:
        network = _create(backbone, pretrained=True, pretrained_cfg_overlay=overlay)
    except (OSError, RuntimeError, ValueError, AssertionError, SafetensorError, pickle.UnpicklingError) as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"The weights of {backbone.name} cannot be had ({cause}). With no network, copy them to this machine "
            "and set backbone_file, or set backbone=small to train from scratch."
        ) from error
    return safetensors.torch.save({name: value.contiguous() for name, value in network.state_dict().items()})


def _create(backbone: FrozenBackbone, **options: Any) -> nn.Module:
    import timm

    # A transformer has learned its positions for one size, which timm can resample.
    sized = timm.get_pretrained_cfg_value(backbone.name, "fixed_input_size")
    size: dict[str, Any] = {"img_size": backbone.side} if sized else {}
    return timm.create_model(backbone.name, features_only=True, **size, **options)


def _split(backbone: FrozenBackbone, weights: bytes | None) -> tuple[nn.Module, nn.Sequential, dict[str, Any]]:
    """The frozen part, the stages to tune, and timm's description of the network's inputs."""
    with torch.random.fork_rng(devices=[]):
        network: Any = _create(backbone, pretrained=False)
    if weights is not None:
        network.load_state_dict(safetensors.torch.load(weights))
    network.to(memory_format=torch.channels_last)
    if not backbone.tuned_stages:
        return _LastMap(network), nn.Sequential(), network.pretrained_cfg
    if not isinstance(network, nn.ModuleDict) or not hasattr(network, "return_layers"):
        raise InputError(f"{backbone.name} is not a plain chain of stages, so tuned_stages must be 0.")
    stages = [nn.Sequential()]
    for name, layer in network.items():
        stages[-1].append(layer)
        if name in network.return_layers:  # type: ignore[operator]
            stages.append(nn.Sequential())
    stages.pop()
    if backbone.tuned_stages > len(stages):
        raise InputError(f"{backbone.name} has {len(stages)} stages, fewer than tuned_stages.")
    cut = len(stages) - backbone.tuned_stages
    return nn.Sequential(*stages[:cut]), nn.Sequential(*stages[cut:]), network.pretrained_cfg  # type: ignore[return-value]


def tuned_stages(backbone: FrozenBackbone, weights: bytes | None) -> nn.Sequential:
    """What follows the frozen part. Without `weights` they are random, for saved ones to be loaded into."""
    return _split(backbone, weights)[1] if backbone.tuned_stages else nn.Sequential()


class _LastMap(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(images)[-1]
        return features.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "NCHW") == "NHWC" else features


def in_half_precision(features: Tensor) -> Tensor:
    return features.clamp(-6e4, 6e4).half()


class FeatureExtractor(nn.Module):
    """Pixels from 0 to 255, [B, H, W, C], to the frozen part's feature maps, [B, h, w, channels]."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: FrozenBackbone, weights: bytes) -> None:
        super().__init__()
        self.frozen, _, inputs = _split(backbone, weights)
        self._side = backbone.side
        self.register_buffer("mean", 255 * torch.tensor(inputs["mean"])[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(inputs["std"])[:, None, None])
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        images, size = pixels.permute(0, 3, 1, 2).float(), (self._side,) * 2
        if images.shape[2:] != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        features: Tensor = self.frozen((images - self.mean) / self.std)  # grey images broadcast to three channels
        return features.permute(0, 2, 3, 1)

    @torch.no_grad()
    def extract(self, x: NDArray[np.uint8], device: Device | None = None) -> NDArray[np.float16]:
        """Computed in single precision and kept in half, in training and in prediction alike."""
        place = device or Device(device_of(self))

        def features() -> list[NDArray[np.float16]]:
            size = place.chunk_size(_BATCH_SIZE)
            batches = (self(send(torch.tensor(x[i : i + size].copy()), place.where)) for i in range(0, len(x), size))
            return [in_half_precision(batch).cpu().numpy() for batch in batches]

        if device_of(self) != place.where:
            self.to(place.where)
        return np.concatenate(place.retrying(features))
