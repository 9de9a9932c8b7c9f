"""Pretrained timm networks, cut into a frozen part and stages to tune."""

import pickle
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor, nn

from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.files import progress
from treetune.inputs.shards.files import spooled
from treetune.inputs.shards.rows import chunks_of, is_sharded
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.training.device import Device, device_of, send
from treetune.models.training.devices.precision import fast_convolutions
from treetune.models.vision.default_networks import IMAGENET_INPUTS, default_network, with_class_token

_BATCH_SIZE = 8


def fetch_weights(backbone: FrozenBackbone) -> bytes:
    """Return the feature layers' weights as safetensors: from the user's file, or through timm's download cache.

    Raises:
        InputError: timm has no such network, or its weights cannot be had.
    """
    import timm

    if not timm.is_model(backbone.name):
        raise unknown_name("timm backbone", backbone.name, timm.list_models(pretrained=True))
    overlay = None
    if backbone.file:
        path = Path(backbone.file).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {backbone.file}, which backbone_file names.")
        overlay = {"file": str(path)}
    try:
        network = _create(backbone, pretrained=True, pretrained_cfg_overlay=overlay)
    except (OSError, RuntimeError, ValueError, AssertionError, SafetensorError, pickle.UnpicklingError) as error:
        lines = str(error).strip().splitlines()
        cause = lines[0][:200] if lines else type(error).__name__
        raise InputError(
            f"The weights of {backbone.name} cannot be had ({cause}). With no network, copy them to this machine "
            "and set backbone_file, or set backbone=small to train from scratch."
        ) from error
    return safetensors.torch.save({name: value.contiguous() for name, value in network.state_dict().items()})


def _create(backbone: FrozenBackbone, **options: Any) -> nn.Module:
    import timm

    # A transformer has learned its positions for one size, which timm can resample.
    if timm.get_pretrained_cfg_value(backbone.name, "fixed_input_size"):
        options["img_size"] = backbone.side
    if backbone.class_token:
        return timm.create_model(backbone.name, num_classes=0, **options)
    return timm.create_model(backbone.name, features_only=True, **options)


class _Parts(NamedTuple):
    frozen: nn.Module
    tuned: nn.Sequential
    inputs: dict[str, Any]
    """timm's description of the network's inputs."""


def _split(backbone: FrozenBackbone, weights: bytes | None) -> _Parts:
    """Build the network, and cut it before the stages to tune."""
    tensors = None if weights is None else safetensors.torch.load(weights)
    if tensors and (frozen := default_network(backbone, tensors)):
        return _Parts(frozen, nn.Sequential(), IMAGENET_INPUTS)
    with torch.random.fork_rng(devices=[]):
        network: Any = _create(backbone, pretrained=False)
    if tensors is not None:
        network.load_state_dict(tensors)
    network.to(memory_format=torch.channels_last)
    inputs = network.pretrained_cfg
    if not backbone.tuned_stages:
        return _Parts((_Tokens if backbone.class_token else _LastMap)(network), nn.Sequential(), inputs)
    if not isinstance(network, nn.ModuleDict) or not hasattr(network, "return_layers"):
        raise InputError(f"{backbone.name} is not a plain chain of stages, so tuned_stages must be 0.")
    stages = _stages(network)
    if backbone.tuned_stages > len(stages):
        raise InputError(f"{backbone.name} has {len(stages)} stages, fewer than tuned_stages.")
    cut = len(stages) - backbone.tuned_stages
    return _Parts(nn.Sequential(*stages[:cut]), nn.Sequential(*stages[cut:]), inputs)


def _stages(network: Any) -> list[nn.Sequential]:
    """Group a chain of layers into stages, each of which ends in a layer whose feature map timm returns."""
    stages = []
    layers = []
    for name, layer in network.items():
        layers.append(layer)
        if name in network.return_layers:
            stages.append(nn.Sequential(*layers))
            layers = []
    return stages


def tuned_stages(backbone: FrozenBackbone, weights: bytes | None) -> nn.Sequential:
    """Return the stages after the frozen part. Without `weights` they are random, for saved ones to be loaded into."""
    if not backbone.tuned_stages:
        return nn.Sequential()
    return _split(backbone, weights).tuned


class _LastMap(nn.Module):
    """The last of a network's feature maps, as [B, C, h, w]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(images)[-1]
        is_channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if is_channels_last else features


class _Tokens(nn.Module):
    """A transformer's normalised patches, and below them its own summary of the image, as [B, C, h + 1, w]."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.network.forward_features(images)
        patches = tokens[:, getattr(self.network, "num_prefix_tokens", 0) :]
        summary = self.network.forward_head(tokens, pre_logits=True)
        return with_class_token(patches, summary, self.network.patch_embed.grid_size[0])


def in_half_precision(features: Tensor) -> Tensor:
    """Round features to float16, without overflow."""
    return features.clamp(-6e4, 6e4).half()


class FeatureExtractor(nn.Module):
    """The frozen part of a pretrained network, with the resizing and scaling that it was trained with.

    Args:
        backbone: The network, and where it is cut.
        weights: Those of the whole network, as `fetch_weights` gives them.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: FrozenBackbone, weights: bytes) -> None:
        super().__init__()
        parts = _split(backbone, weights)
        self.frozen = parts.frozen
        self._side = backbone.side
        self.register_buffer("mean", 255 * torch.tensor(parts.inputs["mean"])[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(parts.inputs["std"])[:, None, None])
        self.requires_grad_(False)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn pixels from 0 to 255, [B, H, W, C], into feature maps, [B, h, w, channels]."""
        images = pixels.permute(0, 3, 1, 2).float()
        size = (self._side, self._side)
        if images.shape[2:] != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        features: Tensor = self.frozen((images - self.mean) / self.std)  # grey images broadcast to three channels
        return features.permute(0, 2, 3, 1)

    @torch.no_grad()
    def extract(self, x: NDArray[np.uint8], device: Device | None = None, roughly: bool = False) -> NDArray[np.float16]:
        """Return the feature maps of all images in `x`, in half precision.

        Args:
            x: The images.
            device: Where to compute. The extractor is moved there.
            roughly: Compute in bfloat16, where the device has it, and not in single precision.
        """
        place = device or Device(device_of(self))
        if device_of(self) != place.where:
            self.to(place.where)
        step = progress.begin("Computing image features", len(x))

        def extract_all(images: NDArray[np.uint8]) -> NDArray[np.float16]:
            size = place.chunk_size(_BATCH_SIZE)
            batches = []
            for start in range(0, len(images), size):
                pixels = send(torch.tensor(images[start : start + size].copy()), place.where)  # it may be mirrored
                with fast_convolutions(pixels) if roughly else nullcontext():
                    features = self(pixels)
                batches.append(in_half_precision(features).cpu().numpy())
                step.n_done += len(pixels)
            return np.concatenate(batches)

        if is_sharded(x):
            return spooled(place.retrying(partial(extract_all, chunk)) for chunk in chunks_of(x))
        return place.retrying(partial(extract_all, x))
