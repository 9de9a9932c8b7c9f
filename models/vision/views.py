"""Mirror images and close-ups, of which a frozen backbone's features stand in for augmentation."""

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.images.pixels import as_pillow
from treetune.models.settings.backbone import View

_CLOSE_UP = 0.85  # of a side


def as_seen(images: NDArray[np.uint8], view: View) -> NDArray[np.uint8]:
    """Return a view of each of `images`, [B, H, W, C], in the same shape."""
    if view.corner is not None:
        images = np.stack([_close_up(image, view.corner) for image in images])
    return images[:, :, ::-1] if view.is_mirrored else images


def _close_up(image: NDArray[np.uint8], corner: int) -> NDArray[np.uint8]:
    height, width, _ = image.shape
    top = corner // 2 * (1 - _CLOSE_UP) * height
    left = corner % 2 * (1 - _CLOSE_UP) * width
    box = left, top, min(left + _CLOSE_UP * width, width), min(top + _CLOSE_UP * height, height)
    enlarged = as_pillow(image).resize((width, height), box=box)
    return np.asarray(enlarged).reshape(image.shape)
