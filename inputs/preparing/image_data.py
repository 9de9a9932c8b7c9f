"""From class folders or an `.npz` archive to a dataset."""

import base64
import contextlib
import io
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.images import (
    Pictures,
    array_pictures,
    decode_all,
    image_files,
    is_archive,
    is_hidden,
    read_archive,
)
from treetune.inputs.files.pixels import ImageShape, UnreadableImageError, peek_shape
from treetune.inputs.monotone import positive_or_second
from treetune.inputs.preparing.prepared import (
    IMAGE_COLUMN,
    PreparedData,
    check_labelled,
    class_warnings,
    groups_of_copies,
)
from treetune.inputs.preparing.splits import assign_folds
from treetune.inputs.problem import Problem, Task
from treetune.inputs.schema import ImageSchema
from treetune.inputs.targets import Target, infer_target, target_shapes, with_positive

_KEPT_SIDE = 256
_LARGE_SIDE = 224
_PEEKED = 500
_SPLIT_FOLDERS = {"train", "test", "val", "valid", "validation"}


@dataclass(frozen=True)
class _Labelled:
    pictures: Pictures
    targets: pd.DataFrame


def prepare_images(
    source: str | Path,
    *,
    task: Task | None = None,
    test: str | Path | None = None,
    positive: str | None = None,
    side: int | None = None,
    n_folds: int | None = None,
    seed: int = 0,
) -> PreparedData:
    """Read labelled images, and split them for a search.

    Args:
        source: A folder of class folders, one with `train` and `test` folders of those, or an `.npz` archive.
        task: What the user said it is, or None to guess.
        test: Test images, which take the place of any that `source` holds.
        positive: Of two classes, the positive one's label.
        side: The side of the square to which images are brought, or None to choose a shape.
        n_folds: How many folds, or None for a single holdout.
        seed: That of the split.
    """
    path = Path(source).expanduser()
    warnings: list[str] = []
    train, held_out = _find_splits(path, warnings)
    if test is not None:
        held_out = _test_split(test, warnings)
    if train is None:
        raise InputError(f"{path} must hold x_train and y_train, and may hold x_test and y_test.")
    shape = _choose_shape(train.pictures, side)
    x, cells = _decode(train, shape, warnings)
    from_folders = not is_archive(path)
    if from_folders and task is None:
        task = "classification"
    target = with_positive(infer_target(cells, task, from_text=from_folders), positive)
    schema = ImageSchema(shape, target)

    training = _examples(x, cells, target, "data", warnings)
    testing = _test_examples(held_out, schema, warnings) if held_out else None
    shapes = target_shapes(training.y)
    problem = Problem(
        target.task,
        target.output_names,
        len(training.y),
        image_shape=shape,
        target_shapes=shapes,
        positive=positive_or_second(target),
    )
    folds = assign_folds(training.y, n_folds or 1, seed, groups_of_copies(training, warnings))
    dataset = Dataset(problem, training, folds)
    warnings += class_warnings(target, training, testing)
    samples = {IMAGE_COLUMN: [as_base64(image) for image in training.x[dataset.sample_rows()]]}
    return PreparedData(schema, dataset, testing, tuple(warnings), samples)


def read_test_images(source: str | Path, schema: ImageSchema) -> Examples:
    """Read the labelled test images of `source` or, if it has none, its training images."""
    return _test_examples(_test_split(source, []), schema, [])


def _test_split(source: str | Path, warnings: list[str]) -> _Labelled:
    train, test = _find_splits(Path(source).expanduser(), warnings)
    found = test or train
    if found is None:
        raise InputError(f"{source} must hold x_test and y_test.")
    return found


def _test_examples(labelled: _Labelled, schema: ImageSchema, warnings: list[str]) -> Examples:
    images, targets = _decode(labelled, schema.shape, warnings)
    return _examples(images, targets, schema.target, "test data", warnings)


def _examples(images: np.ndarray, targets: pd.DataFrame, target: Target, what: str, warnings: list[str]) -> Examples:
    y, present = target.encode(targets)
    check_labelled(targets.index, present, what, warnings)
    return Examples(images if present.all() else images[present], y)


def as_base64(image: np.ndarray) -> str:
    """Encode an image as a client would send it."""
    png = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def _find_splits(path: Path, warnings: list[str]) -> tuple[_Labelled | None, _Labelled | None]:
    if is_archive(path):
        return _from_archive(path, "train"), _from_archive(path, "test")
    if not path.is_dir():
        raise InputError(f"{path} is neither a folder of images nor an .npz archive.")
    folders = {folder.name.lower(): folder for folder in _subfolders(path)}
    # A class may be called "train" too, beside "car" and "bus".
    if "train" not in folders or not folders.keys() <= _SPLIT_FOLDERS:
        if "train" in folders and "test" in folders:
            raise InputError(f"{path} has other folders beside train and test. Give {folders['train']} and --test.")
        return _from_class_folders(path, warnings), None
    unused = sorted(folders.keys() - {"train", "test"})
    if unused:
        warnings.append(f"{listing(unused)} in {path} is not used: validation images are drawn from train.")
    test = _from_class_folders(folders["test"], warnings) if "test" in folders else None
    return _from_class_folders(folders["train"], warnings), test


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path))


def _from_class_folders(folder: Path, warnings: list[str]) -> _Labelled:
    everything = image_files(folder)
    files = [file for file in everything if file.parent != folder]
    if not files:
        raise InputError(f"{folder} has no images in class folders. Put each class's images in {folder}/CLASS/.")
    loose = [file.name for file in everything if file.parent == folder]
    if loose:
        warnings.append(f"Images in {folder} that are in no class folder are left out: {listing(loose, 5)}.")
    labels = [file.relative_to(folder).parts[0] for file in files]
    empty = sorted({path.name for path in _subfolders(folder)} - set(labels))
    if empty:
        warnings.append(f"Folders in {folder} that hold no images are left out: {listing(empty)}.")
    return _Labelled(Pictures([str(file) for file in files], files), pd.DataFrame({"class": labels}))


def _from_archive(path: Path, split: str) -> _Labelled | None:
    x_name = f"x_{split}"
    y_name = f"y_{split}"
    arrays = read_archive(path, (x_name, y_name))
    if len(arrays) < 2:
        return None
    pictures = array_pictures(arrays[x_name], x_name)
    y = arrays[y_name]
    if y.ndim not in (1, 2) or len(y) != len(pictures.names) or not y.size:
        raise InputError(f"{y_name} has shape {y.shape}, but {x_name} holds {len(pictures.names)} images.")
    y = y.reshape(len(y), -1)
    if y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():  # one-hot labels
        y = y.argmax(axis=1)[:, None]
    names = ["y"] if y.shape[1] == 1 else [f"y{number}" for number in range(y.shape[1])]
    return _Labelled(pictures, pd.DataFrame(y.astype(str) if y.dtype.kind == "S" else y, columns=names))


def _choose_shape(pictures: Pictures, side: int | None) -> ImageShape:
    """Keep small images of one size as they are. Make others squares of their median shorter side, at most 224."""
    shapes = set()
    sides = []
    stride = math.ceil(len(pictures.items) / _PEEKED)
    for place in range(0, len(pictures.items), stride):
        with contextlib.suppress(UnreadableImageError):
            shape = peek_shape(pictures.items[place])
            shapes.add(shape)
            sides.append(min(shape[1:]))
    if not shapes:
        raise InputError(f"None of the images can be read, {pictures.names[0]} among them.")
    channels = max(shape[0] for shape in shapes)
    sizes = {shape[1:] for shape in shapes}
    if side is None and len(sizes) == 1:
        height, width = sizes.pop()
        if max(height, width) <= _KEPT_SIDE:
            return channels, height, width
    side = side or min(statistics.median_high(sides), _LARGE_SIDE)
    return channels, side, side


def _decode(labelled: _Labelled, shape: ImageShape, warnings: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    decoded = decode_all(labelled.pictures.items, shape)
    if decoded.problems:
        named = [f"{labelled.pictures.names[place]} ({why})" for place, why in decoded.problems.items()]
        warnings.append(f"{len(named)} images cannot be read and are left out: {listing(named, 20)}.")
    return decoded.x, labelled.targets.drop(index=list(decoded.problems))
