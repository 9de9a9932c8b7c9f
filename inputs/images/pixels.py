"""The one decoder, for training and for serving: any picture to uint8 [height, width, channels]."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

Picture: TypeAlias = Path | bytes | Image.Image | NDArray[np.uint8]
ImageShape: TypeAlias = tuple[int, int, int]
"""Channels, height and width."""

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not EPS, which would run Ghostscript
SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})
_GREY_MODES = ("1", "L", "LA", "I", "F")
_TURNED_A_QUARTER = (5, 6, 7, 8)


class UnreadableImageError(Exception):
    """A picture that cannot be decoded. The message says why."""


def peek_shape(picture: Picture) -> ImageShape:
    """Read the shape of the upright picture from its header alone."""
    with _opened(picture) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED_A_QUARTER
        height, width = image.size if turned else image.size[::-1]
        channels = 1 if image.mode.partition(";")[0] in _GREY_MODES else 3
        return channels, height, width


def decode(picture: Picture, shape: ImageShape) -> NDArray[np.uint8]:
    """Decode a picture upright, on white where it is transparent, and stretched to `shape`."""
    channels, height, width = shape
    with _opened(picture) as opened:
        if opened is not picture:
            opened.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes several times faster reduced
        image = _eight_bits(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image, dtype=np.uint8).reshape(height, width, channels)


def as_pillow(pixels: NDArray[np.uint8]) -> Image.Image:
    """Turn an array into a Pillow image. A grey one may have an axis for its one channel."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        if isinstance(picture, Image.Image):
            yield picture
        elif isinstance(picture, np.ndarray):
            yield as_pillow(picture)
        else:
            file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadableImageError(f"it has more than {MAX_PIXELS:,} pixels")
                yield image
    except UnidentifiedImageError:
        raise UnreadableImageError("it is not an image in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit and floating-point values to 8 bits. Pillow's own conversion would clip them."""
    if image.mode.partition(";")[0] not in ("I", "F"):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = 65535
    if image.mode == "F":
        white = 1 if values.max() <= 1 else 255
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
