"""A user's table or images as the arrays that a saved model takes."""

from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.images import ImageSource, decode_all, find_pictures
from treetune.inputs.preparing.table_data import read_test_table
from treetune.inputs.schema import ImageSchema, Schema, TableSchema
from treetune.inputs.tables import TableFile, TableSource

Data: TypeAlias = TableSource | ImageSource

_LISTED_IMAGES = 5


@dataclass(frozen=True)
class Reading:
    """The encoded rows or images of some data, and what there is to say about them.

    Args:
        x: Those that could be read, as a dataset holds them.
        readable: For each row or image of the data, whether it is in `x`.
        warnings: What the user should be told.
        files: The name of each image. None for a table.
        errors: Why each image cannot be read, or "" where it can. None if all can.
    """

    x: NDArray[Any]
    readable: NDArray[np.bool_]
    warnings: tuple[str, ...] = ()
    files: list[str] | None = None
    errors: list[str] | None = None

    def with_gaps(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the outputs for `x` in the order of the data, with rows of NaN for what could not be read."""
        spread = np.full((len(self.readable), *outputs.shape[1:]), np.nan)
        spread[self.readable] = outputs
        return spread


def read_all(schema: Schema, data: Data) -> Reading:
    """Encode every row or image of `data` as the training data was encoded."""
    if isinstance(schema, ImageSchema):
        return _read_images(schema, _as_images(data))
    table = schema.read(cast(TableSource, data))
    notes = list(table.notes)
    x = schema.encode(table, notes)
    return Reading(x, np.ones(len(x), dtype=bool), tuple(notes))


def read_one(schema: Schema, data: Data, position: int) -> NDArray[Any]:
    """Encode one row or image as a batch of one. Only that one is read, so a fault in another does no harm."""
    if isinstance(schema, ImageSchema):
        items = find_pictures(_as_images(data), schema.shape).items
        _require_position(position, len(items), "image")
        return _read_images(schema, [items[position]]).x
    table = schema.read(cast(TableSource, data))
    _require_position(position, len(table.cells), "row")
    return schema.encode(table, rows=[position])


def read_to_measure(schema: Schema, table: TableSource) -> Examples:
    """Encode the rows of `table` with their targets, leaving out those of a class that the model does not know."""
    if not isinstance(schema, TableSchema):
        raise InputError("Only a model of tables can be measured anew. Leave out --measure.")
    examples = read_test_table(table, schema, [])
    known = examples.y >= 0 if schema.target.labels else np.ones(len(examples.y), dtype=bool)
    if known.sum() < 2:
        raise InputError("To measure the model, the data needs at least two rows with a target that it knows.")
    return Examples(examples.x[known], examples.y[known])


def _as_images(data: Data) -> ImageSource:
    if isinstance(data, pd.DataFrame | TableFile):
        raise InputError("This model takes images, not a table.")
    return data


def _read_images(schema: ImageSchema, source: ImageSource) -> Reading:
    pictures = find_pictures(source, schema.shape)
    names = pictures.names
    decoded = decode_all(pictures.items, schema.shape)
    if not decoded.problems:
        return Reading(decoded.x, np.ones(len(names), dtype=bool), files=names)
    unreadable = listing([f"{names[place]} ({why})" for place, why in decoded.problems.items()], _LISTED_IMAGES)
    if not len(decoded.x):
        raise InputError(f"This model takes images, and none could be read: {unreadable}.")
    errors = [decoded.problems.get(place, "") for place in range(len(names))]
    warning = f"Images that cannot be read have no prediction: {unreadable}."
    return Reading(decoded.x, np.array(errors) == "", (warning,), names, errors)


def _require_position(position: int, count: int, noun: str) -> None:
    if not 0 <= position < count:
        raise InputError(f"There is no {noun} number {position}: there are {count:,}, counted from 0.")
