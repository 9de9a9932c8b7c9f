"""The backbones that a search chooses by itself, computed straight from their stored weights.

Importing timm and building a network with it takes twice as long as all else that explaining a photo needs. Tests hold
these equal to timm's.
"""

import re
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.settings.backbone import DEFAULT_PRETRAINED, FrozenBackbone

IMAGENET_INPUTS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_DINO = re.compile(r"vit_(small|base|large)_patch14_dinov2\.lvd142m")
_HEAD_WIDTH = 64
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def default_network(backbone: FrozenBackbone, tensors: Mapping[str, Tensor]) -> nn.Module | None:
    """Return the network from images to feature maps, [B, C, h, w], or None if only timm can build it."""
    if backbone.tuned_stages:
        return None
    if backbone.name == DEFAULT_PRETRAINED:
        return _ResNet18(tensors)
    return _DinoV2(tensors) if backbone.class_token and _DINO.fullmatch(backbone.name) else None


def with_class_token(patches: Tensor, token: Tensor, height: int) -> Tensor:
    """Lay patches [B, cells, C] out as a map, with one more row of the token [B, C]. -> [B, C, height + 1, w]"""
    cells = patches.unflatten(1, (height, -1))
    return torch.cat([cells, token[:, None, None].expand_as(cells[:, :1])], 1).permute(0, 3, 1, 2)


class _Weights(nn.Module):
    """A network's tensors under timm's names."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            if name.endswith(_STATISTICS):
                self.register_buffer(name.replace(".", "/"), tensor)
            else:
                laid_out = tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
                self.register_parameter(name.replace(".", "/"), nn.Parameter(laid_out, requires_grad=False))

    def of(self, layer: str, *names: str) -> list[Tensor]:
        """Return some of a layer's tensors: by default its weight and its bias."""
        return [getattr(self, f"{layer}/{name}") for name in names or ("weight", "bias")]


class _ResNet18(_Weights):
    def forward(self, images: Tensor) -> Tensor:
        h = F.max_pool2d(self._normed(images, "conv1", "bn1", stride=2).relu(), 3, 2, 1)
        for stage in range(1, 5):
            for place in range(2):
                block = f"layer{stage}/{place}"
                stride = 2 if stage > 1 and not place else 1
                change = self._normed(h, f"{block}/conv1", f"{block}/bn1", stride).relu()
                change = self._normed(change, f"{block}/conv2", f"{block}/bn2")
                if stride > 1:
                    h = self._normed(h, f"{block}/downsample/0", f"{block}/downsample/1", stride)
                h = (h + change).relu()
        return h

    def _normed(self, h: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        (kernels,) = self.of(convolution, "weight")
        mean, variance, scale, shift = self.of(norm, "running_mean", "running_var", "weight", "bias")
        return F.batch_norm(F.conv2d(h, kernels, None, stride, kernels.shape[-1] // 2), mean, variance, scale, shift)


class _DinoV2(_Weights):
    cls_token: Tensor
    pos_embed: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(tensors)
        self._n_blocks = sum(name.endswith(".ls1.gamma") for name in tensors)

    def forward(self, images: Tensor) -> Tensor:
        kernels, bias = self.of("patch_embed/proj")
        patches = F.conv2d(images, kernels, bias, stride=kernels.shape[-1])
        h = torch.cat([self.cls_token.expand(images.shape[0], -1, -1), patches.flatten(2).mT], 1) + self.pos_embed
        for number in range(self._n_blocks):
            block = f"blocks/{number}"
            (attention_gain,) = self.of(f"{block}/ls1", "gamma")
            (dense_gain,) = self.of(f"{block}/ls2", "gamma")
            h = h + attention_gain * self._attended(self._normed(h, f"{block}/norm1"), f"{block}/attn")
            hidden = F.gelu(F.linear(self._normed(h, f"{block}/norm2"), *self.of(f"{block}/mlp/fc1")))
            h = h + dense_gain * F.linear(hidden, *self.of(f"{block}/mlp/fc2"))
        h = self._normed(h, "norm")
        return with_class_token(h[:, 1:], h[:, 0], patches.shape[2])

    def _normed(self, h: Tensor, layer: str) -> Tensor:
        scale, shift = self.of(layer)
        return F.layer_norm(h, scale.shape, scale, shift, eps=1e-6)

    def _attended(self, h: Tensor, layer: str) -> Tensor:
        by_head = F.linear(h, *self.of(f"{layer}/qkv")).unflatten(2, (3, -1, _HEAD_WIDTH))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(queries, keys, values)
        return F.linear(attended.transpose(1, 2).flatten(2), *self.of(f"{layer}/proj"))
