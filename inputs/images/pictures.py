"""Files, folders, arrays and `.npz` archives as batches of images."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treetune.inputs.errors import InputError, listing
from treetune.inputs.files import progress
from treetune.inputs.files.limits import require_memory
from treetune.inputs.frames.parquet import parquet_files
from treetune.inputs.images.pixels import SUFFIXES, ImageShape, Picture, UnreadableImageError, decode
from treetune.inputs.shards.files import spooled
from treetune.inputs.shards.rows import CHUNK_BYTES, LARGEST_WHOLE_BYTES, rows_in

ImageSource: TypeAlias = str | Picture | NDArray[Any] | Sequence[str | Picture | NDArray[Any]]

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class Pictures:
    """Images that are not yet decoded, and what messages call them."""

    names: list[str]
    items: Sequence[Picture] | NDArray[np.uint8]


@dataclass(frozen=True)
class Decoded:
    """The outcome of decoding a batch of pictures."""

    x: NDArray[np.uint8]
    """The readable images, [N, height, width, channels]."""
    problems: dict[int, str]
    """Why each of the others could not be read, by its place among the pictures."""


def holds_images(source: object) -> bool:
    """Tell whether `source` is the path of an `.npz` archive, or of a folder that is not one of Parquet files."""
    if not isinstance(source, str | Path):
        return False
    path = Path(source).expanduser()
    return is_archive(path) or (path.is_dir() and not parquet_files(path))


def is_archive(path: Path) -> bool:
    """Tell whether `path` is named like an `.npz` archive."""
    return path.suffix.lower() == ".npz"


def image_files(folder: Path) -> list[Path]:
    """List the images in `folder`, at any depth and in a fixed order, without hidden files."""
    return sorted(_walk(folder, frozenset()))


def is_hidden(path: Path) -> bool:
    """Tell whether `path` is a dot file, such as macOS's `._` twins, or macOS's folder of those."""
    return path.name.startswith(".") or path.name == "__MACOSX"


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # a link that leads back up
        return
    try:
        entries = [path for path in folder.iterdir() if not is_hidden(path)]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error
    for path in entries:
        if path.is_dir():
            yield from _walk(path, above | {folder.resolve()})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def find_pictures(source: ImageSource | Pictures, shape: ImageShape) -> Pictures:
    """Find the pictures that a model of `shape` is asked about. Of an archive, that is `x_test` or else `x_train`."""
    if isinstance(source, Pictures):
        return source
    if isinstance(source, np.ndarray) and source.dtype.kind not in "OUS":
        return array_pictures(source[None] if _is_one_image(source, shape) else source, "")
    if isinstance(source, bytes | Image.Image):
        return find_pictures([source], shape)
    if isinstance(source, str | Path):
        return _pictures_at(Path(source).expanduser())
    items = [_picture(item) for item in source]
    names = [str(item) if isinstance(item, Path) else f"[{place}]" for place, item in enumerate(items)]
    return Pictures(names, items)


def _is_one_image(array: NDArray[Any], shape: ImageShape) -> bool:
    """Tell one image from a batch. With three axes, it could be one in colour or several grey ones."""
    if array.ndim != 3:
        return array.ndim == 2
    has_channels_last = array.shape[1:] != shape[1:] and _has_channels(array)
    return has_channels_last or len(array) == shape[0] == 3


def _pictures_at(path: Path) -> Pictures:
    if is_archive(path):
        arrays = read_archive(path, ("x_test", "x_train"), first_only=True)
        if not arrays:
            raise InputError(f"{path} holds neither x_test nor x_train.")
        name, array = arrays.popitem()
        return array_pictures(array, name)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    files = image_files(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no images. These endings are read: {listing(sorted(SUFFIXES))}.")
    return Pictures([str(file) for file in files], files)


def _has_channels(array: NDArray[Any]) -> bool:
    return array.shape[-1] in _CHANNEL_COUNTS


def _picture(item: object) -> Picture:
    if isinstance(item, np.ndarray):
        return array_pictures(item[None], "").items[0]
    if isinstance(item, str | Path):
        return Path(item).expanduser()
    if isinstance(item, bytes | Image.Image):
        return item
    raise InputError(f"An image is a path, bytes, an array or a Pillow image, not {type(item).__name__}.")


def read_archive(path: Path, names: Sequence[str], first_only: bool = False) -> dict[str, NDArray[Any]]:
    """Read those of `names` that an `.npz` archive holds, or only the first of them. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            held = [name for name in names if f"{name}.npy" in archive.namelist()]
            if first_only:
                held = held[:1]
            require_memory(sum(archive.getinfo(f"{name}.npy").file_size for name in held), "The images", "Use fewer.")
            return {name: np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False) for name in held}
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as an archive of plain arrays: {error}") from error


def array_pictures(array: NDArray[Any], name: str) -> Pictures:
    """Check an array of images, and bring it to uint8 [N, H, W, C].

    Args:
        array: [N, H, W], [N, H, W, C] or [N, C, H, W], of whole numbers to 255 or fractions to 1.
        name: What messages call the array, or "".
    """
    what = name or "The array"
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and not _has_channels(array) and array.shape[1] in _CHANNEL_COUNTS:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or not _has_channels(array) or 0 in array.shape[1:] or array.dtype.kind not in "buif":
        raise InputError(
            f"{what} is {array.dtype} of shape {array.shape}. Images are numbers of shape [N, height, width] "
            "or [N, height, width, channels], with 1, 3 or 4 channels."
        )
    if array.dtype != np.uint8 and array.size:
        array = _as_pixel_values(array, what)
    return Pictures([f"{name}[{place}]" for place in range(len(array))], array.astype(np.uint8, copy=False))


def _as_pixel_values(array: NDArray[Any], what: str) -> NDArray[Any]:
    low = array.min()
    high = array.max()
    if not 0 <= low <= high <= 255:
        raise InputError(f"{what} has values from {low} to {high}. Give pixels from 0 to 255, or from 0 to 1.")
    are_fractions = high <= 1 and array.dtype.kind in "bf"
    return np.asarray(np.rint(array * 255.0 if are_fractions else array))


def decode_all(items: Sequence[Picture] | NDArray[np.uint8], shape: ImageShape) -> Decoded:
    """Decode every picture to `shape`, and say why any cannot be read. Many wait in a temporary file."""
    channels, height, width = shape
    if isinstance(items, np.ndarray) and items.shape[1:] == (height, width, channels):
        return Decoded(np.ascontiguousarray(items), {})
    problems: dict[int, str] = {}
    row_shape = height, width, channels
    if len(items) * math.prod(row_shape) <= LARGEST_WHOLE_BYTES:
        (x,) = _decoded_chunks(items, shape, max(len(items), 1), problems)
        return Decoded(x, problems)
    n_a_chunk = rows_in(CHUNK_BYTES, row_shape, np.dtype(np.uint8))
    return Decoded(spooled(_decoded_chunks(items, shape, n_a_chunk, problems)), problems)


def _decoded_chunks(
    items: Sequence[Picture] | NDArray[np.uint8], shape: ImageShape, n_a_chunk: int, problems: dict[int, str]
) -> Iterator[NDArray[np.uint8]]:
    """Yield the readable images in at least one chunk. `problems` gains the others."""
    channels, height, width = shape
    step = progress.begin("Decoding images", len(items))

    def decode_into(row: NDArray[np.uint8], place: int) -> str | None:
        try:
            row[:] = decode(items[place], shape)
        except UnreadableImageError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(os.cpu_count()) as threads:  # Pillow decodes without the GIL
        for start in range(0, max(len(items), 1), n_a_chunk):
            places = range(len(items))[start : start + n_a_chunk]
            x = np.empty((len(places), height, width, channels), dtype=np.uint8)
            for place, reason in zip(places, threads.map(decode_into, x, places), strict=True):
                step.n_done += 1
                if reason is not None:
                    problems[place] = reason
            is_readable = [place not in problems for place in places]
            yield x if all(is_readable) else x[is_readable]
