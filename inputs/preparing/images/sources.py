"""Labelled images that are not yet decoded, from class folders, an `.npz` archive or a table of their files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.images.folders import Classes, find_splits
from treetune.inputs.images.listed import find_image_column, folder_of, listed_pictures
from treetune.inputs.images.pictures import Pictures, array_pictures, holds_images, is_archive, read_archive
from treetune.inputs.preparing.labelled_rows import require_column
from treetune.inputs.schema import ImageSchema
from treetune.inputs.tables import RawTable, TableSource, read_table


@dataclass(frozen=True)
class LabelledPictures:
    """Pictures, a table with a row for each, and the names of its targets and of any column of the files."""

    pictures: Pictures
    table: RawTable
    targets: list[str]
    column: str = ""


def from_table(table: RawTable, folder: Path, column: str, targets: list[str]) -> LabelledPictures:
    """Find the images that a table lists, whose paths count from `folder`."""
    return LabelledPictures(listed_pictures(table.cells[column], folder), table, targets, column)


def splits_at(path: Path, warnings: list[str]) -> tuple[LabelledPictures | None, LabelledPictures | None]:
    """Return the training and the test images of a folder or an archive."""
    if is_archive(path):
        return _from_archive(path, "train"), _from_archive(path, "test")
    if not path.is_dir():
        raise InputError(f"{path} is neither a folder of images nor an .npz archive.")
    train, test = find_splits(path, warnings)
    return _from_classes(train), _from_classes(test) if test else None


def further_pictures(source: TableSource, schema: ImageSchema, warnings: list[str]) -> LabelledPictures:
    """Find those of a table, or the test images of a folder or an archive or, if it has none, its training images."""
    if isinstance(source, str | Path) and holds_images(source):
        train, test = splits_at(Path(source).expanduser(), warnings)
        found = test or train
        if found is None:
            raise InputError(f"{source} must hold x_test and y_test.")
        return found
    table = read_table(source, ExpectedNames([schema.column, *schema.target.names]))
    targets = [require_column(table.cells, name, "target column") for name in schema.target.names]
    return from_table(table, folder_of(source), find_image_column(table, schema.column), targets)


def _from_classes(classes: Classes) -> LabelledPictures:
    table = RawTable(pd.DataFrame({"class": list(classes.values())}))
    return LabelledPictures(Pictures(list(map(str, classes)), list(classes)), table, ["class"])


def _from_archive(path: Path, split: str) -> LabelledPictures | None:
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
    cells = pd.DataFrame(y.astype(str) if y.dtype.kind == "S" else y, columns=names)
    return LabelledPictures(pictures, RawTable(cells, is_typed=True), names)
