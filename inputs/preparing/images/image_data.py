"""Decoding labelled images, and splitting them for a search."""

import base64
import contextlib
import io
import math
import statistics
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.images.pictures import (
    Pictures,
    decode_all,
)
from treetune.inputs.images.pixels import ImageShape, UnreadableImageError, as_pillow, peek_shape
from treetune.inputs.monotone import positive_or_second
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.preparing.images.sources import LabelledPictures, further_pictures, splits_at
from treetune.inputs.preparing.labelled_rows import LabelledRows
from treetune.inputs.preparing.prepared import (
    IMAGE_COLUMN,
    PreparedData,
    check_labelled,
    class_warnings,
)
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.splits import default_image_folds
from treetune.inputs.preparing.table_splits import split_table
from treetune.inputs.problem import Problem, Task
from treetune.inputs.schema import ImageSchema, without_gaps
from treetune.inputs.shards.rows import take
from treetune.inputs.tables import RawTable, TableSource
from treetune.inputs.targets import Target, infer_target, notes_on_numbers_as_classes, target_shapes, with_positive

_KEPT_SIDE = 256
_LARGE_SIDE = 224
_PEEKED = 500


def prepare_images(
    source: str | Path | LabelledPictures,
    *,
    task: Task | None = None,
    test: TableSource | None = None,
    positive: str | None = None,
    side: int | None = None,
    roles: Roles | None = None,
    n_folds: int | None = None,
    seed: int = 0,
) -> PreparedData:
    """Read labelled images, and split them for a search.

    Args:
        source: A folder of class folders, one with splits of those, an `.npz` archive, or the images of a table.
        task: What the user said it is, or None to guess.
        test: Test images, which take the place of any that `source` holds.
        positive: Of two classes, the positive one's label.
        side: The side of the square to which images are brought, or None to choose a shape.
        roles: The further images, and the table's columns, that say how images are used.
        n_folds: How many folds, or None to choose by the number of images.
        seed: That of the split.
    """
    roles = roles or Roles()
    roles.check(n_folds)
    warnings: list[str] = []
    train, held_out = (
        (source, None) if isinstance(source, LabelledPictures) else splits_at(Path(source).expanduser(), warnings)
    )
    if train is None:
        raise InputError(f"{source} must hold x_train and y_train, and may hold x_test and y_test.")
    warnings += train.table.notes
    shape = _choose_shape(train.pictures, side)
    x, table = _decode(train, shape, warnings)
    target = with_positive(_infer_target(train, table, task, warnings), positive)
    schema = ImageSchema(shape, target, train.column)
    rows = _labelled_rows(x, table, train.targets, target, "data", warnings)

    def further_rows(labelled: LabelledPictures, what: str) -> LabelledRows:
        return _labelled_rows(*_decode(labelled, shape, warnings), labelled.targets, target, what, warnings)

    held_out = held_out if test is None else further_pictures(test, schema, warnings)
    testing = further_rows(held_out, "test data").examples if held_out else None
    validation = None
    if roles.validation is not None:
        validation = further_rows(further_pictures(roles.validation, schema, warnings), "validation data")
    split = split_table(rows, validation, roles, 0, n_folds, default_image_folds(rows.examples.y), seed, warnings)
    problem = Problem(
        target.task,
        target.output_names,
        len(split.folds),
        image_shape=shape,
        target_shapes=target_shapes(split.examples.y),
        positive=positive_or_second(target),
        target_scales=target.scales,
    )
    dataset = replace(split.as_dataset(problem, roles), names=_short_names(train, rows, problem.n_rows))
    warnings += class_warnings(target, split.examples, testing)
    samples = {IMAGE_COLUMN: [as_base64(image) for image in split.examples.x[dataset.sample_rows()]]}
    return PreparedData(schema, dataset, testing, tuple(dict.fromkeys(warnings)), samples)


def read_test_images(source: TableSource, schema: ImageSchema, notes: list[str] | None = None) -> LabelledRows:
    """Read labelled images as `further_pictures` finds them. `notes` gains what is left out."""
    notes = [] if notes is None else notes
    labelled = further_pictures(source, schema, notes)
    return _labelled_rows(*_decode(labelled, schema.shape, notes), labelled.targets, schema.target, "test data", notes)


def _short_names(labelled: LabelledPictures, rows: LabelledRows, n_rows: int) -> np.ndarray:
    """Name the kept images without the user's own folders. Those of a validation file never train, and get ""."""
    places = labelled.table.cells.index.get_indexer(rows.table.cells.index)
    names = ["/".join(PurePath(labelled.pictures.names[place]).parts[-2:]) for place in places]
    return np.array(names + [""] * (n_rows - len(names)))


def _infer_target(labelled: LabelledPictures, table: RawTable, task: Task | None, warnings: list[str]) -> Target:
    cells = table.cells[labelled.targets]
    if labelled.column:
        return infer_target(cells, task, not table.is_typed, Conventions(table, warnings), warnings, verbatim=False)
    from_folders = not table.is_typed
    target = infer_target(cells, task or ("classification" if from_folders else None), from_text=from_folders)
    n_classes = len(target.labels)
    # Classes of images are commonly numbered, and then it is plain what they are.
    are_counted = set(target.labels) in (set(range(n_classes)), set(range(1, n_classes + 1)))
    if task is None and not are_counted:
        warnings += notes_on_numbers_as_classes(target)
    return target


def _labelled_rows(
    images: np.ndarray, table: RawTable, names: list[str], target: Target, what: str, warnings: list[str]
) -> LabelledRows:
    y, present = target.encode(table.cells[names], Conventions(table, warnings))
    check_labelled(table.cells.index, present, what, warnings)
    examples = Examples(images if present.all() else take(images, present), y)
    return LabelledRows(replace(table, cells=table.cells[present]), examples)


def as_base64(image: np.ndarray) -> str:
    """Encode an image as a client would send it."""
    png = io.BytesIO()
    as_pillow(image).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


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


def _decode(labelled: LabelledPictures, shape: ImageShape, warnings: list[str]) -> tuple[np.ndarray, RawTable]:
    """Return the images that can be read, and their rows with the declared gaps emptied."""
    decoded = decode_all(labelled.pictures.items, shape)
    if decoded.problems:
        named = [f"{labelled.pictures.names[place]} ({why})" for place, why in decoded.problems.items()]
        warnings.append(f"{len(named)} images cannot be read and are left out: {listing(named, 20)}.")
    cells = without_gaps(labelled.table, labelled.table.dialect.missing)
    return decoded.x, replace(labelled.table, cells=cells.drop(index=cells.index[list(decoded.problems)]))
