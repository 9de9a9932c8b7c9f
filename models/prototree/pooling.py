"""Layers that pool a backbone's cells into the wider patches that cosine routing compares."""

import torch.nn.functional as F
from torch import Tensor, nn

_WINDOW_SHARE = 0.7


class Smoothing(nn.Module):
    """A mean over `side` by `side` cells, so that the small network's, whose own view is narrow, see further."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, h: Tensor) -> Tensor:
        """Pool around every cell. [B, C, H, W] -> [B, C, H, W]"""
        return F.avg_pool2d(_signed_roots(h), self.side, stride=1, padding=self.side // 2, count_include_pad=False)


class Windows(nn.Module):
    """The root mean square of each window that lies inside a pretrained network's map.

    Cells are pooled before they are scaled, or the nearly empty ones of the background would weigh as much as the
    object's. Square roots then tame the network's few large channels.

    Args:
        side: A window's, in cells. 0 suits it to the map.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, h: Tensor) -> Tensor:
        """Pool every window. [B, C, H, W] -> [B, C, H - side + 1, W - side + 1]"""
        map_side = int(min(h.shape[2:]))
        side = min(self.side or round(_WINDOW_SHARE * map_side), map_side)
        signed_squares = h.float() * h.abs()  # a transformer's features have signs to keep
        means = F.avg_pool2d(signed_squares, side, stride=1)
        return _signed_roots(means * (means.abs() + 1e-6).rsqrt())


def _signed_roots(h: Tensor) -> Tensor:
    """Take sign(h) √|h|, scaled so that each cell's mean square is 1."""
    roots = h * (h.abs() + 1e-4).rsqrt()
    scaled: Tensor = F.normalize(roots, dim=1) * h.shape[1] ** 0.5
    return scaled
