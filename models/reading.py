"""A user's table or images as the arrays that a saved model takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.frames.conversion import is_frame
from treetune.inputs.images.listed import find_image_column, folder_of, listed_pictures
from treetune.inputs.images.pictures import ImageSource, Pictures, decode_all, find_pictures
from treetune.inputs.preparing.labelled_rows import require_column
from treetune.inputs.preparing.table_data import read_test_table
from treetune.inputs.profiles.profile import Profile
from treetune.inputs.profiles.unfamiliar import UnfamiliarCount, UnfamiliarValuesWarning, find_unfamiliar
from treetune.inputs.schema import ImageSchema, Schema, TableSchema
from treetune.inputs.streaming.parts import read_parts
from treetune.inputs.tables import RawTable, TableFile, TableSource, read_table
from treetune.models.explanation import counted
from treetune.models.outputs import MATCHES_NOTHING
from treetune.models.settings.backbone import FrozenBackbone

Data: TypeAlias = TableSource | ImageSource | Pictures
FeatureCache: TypeAlias = dict[FrozenBackbone, NDArray[Any]]
"""What each frozen backbone makes of one array of images."""

_LISTED_IMAGES = 5
_MOST_NOTES = 20
_TABLE_ENDINGS = {".csv", ".tsv", ".txt", ".parquet", ".xlsx"}


@dataclass(frozen=True)
class Reading:
    """The encoded rows or images of some data, or of a part of it.

    Args:
        x: Those that could be read, as a dataset holds them.
        readable: For each row or image of the data, whether it is in `x`.
        files: The name of each image. None for a table.
        errors: Why each image cannot be read, or "" where it can. None if all can.
        table: A table's cells.
        unfamiliar: Which of its inputs' cells training never saw, [rows, inputs].
        progress: The share of the data that has been read with this part.
    """

    x: NDArray[Any]
    readable: NDArray[np.bool_]
    files: list[str] | None = None
    errors: list[str] | None = None
    table: RawTable | None = None
    unfamiliar: NDArray[np.bool_] | None = None
    progress: float = 1.0

    def with_gaps(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the outputs for `x` in the order of the data, with rows of NaN for what could not be read."""
        spread = np.full((len(self.readable), *outputs.shape[1:]), np.nan)
        spread[self.readable] = outputs
        return spread

    def columns_as_typed(self, names: Sequence[str]) -> dict[str, Any]:
        """Return these columns of a table untouched, under the table's own names."""
        if self.table is None:
            return {}
        found = [require_column(self.table.cells, name, "column for --keep called") for name in names]
        return {name: self.table.as_typed(name) for name in found}


def in_pieces(readings: Iterable[Reading], n_rows: int) -> Iterator[Reading]:
    """Cut the parts of a table into pieces of at most so many rows."""
    progress = 0.0
    for reading in readings:
        table = reading.table
        assert table is not None
        assert reading.unfamiliar is not None
        for start in range(0, max(len(reading.x), 1), n_rows):
            rows = slice(start, start + n_rows)
            piece = replace(table, cells=table.cells.iloc[rows], stored=table.stored and table.stored[rows])
            done = progress + (reading.progress - progress) * min(rows.stop / max(len(reading.x), 1), 1)
            yield Reading(reading.x[rows], reading.readable[rows], None, None, piece, reading.unfamiliar[rows], done)
        progress = reading.progress


class Reader:
    """Encodes some data as the training data was, a large file in parts, and gathers what the user should be told.

    Args:
        schema: How the training data was read.
        profile: How its values lay.
        reads_a_piece: Whether other readers have the rest of the data. Images then always get their `errors`.
    """

    def __init__(self, schema: Schema, profile: Profile, reads_a_piece: bool = False) -> None:
        self._reads_a_piece = reads_a_piece
        self._schema = schema
        self._profile = profile
        self._notes: dict[str, None] = {}
        self._unmatched: list[str] = []
        self._unfamiliar = UnfamiliarCount(schema, profile) if isinstance(schema, TableSchema) else None

    def parts(self, data: Data) -> Iterator[Reading]:
        """Yield every row or image of `data`, in at least one part."""
        if isinstance(self._schema, ImageSchema):
            yield self._read_images(self._schema, _pictures(data, self._schema))
            return
        for table, progress in read_parts(cast(TableSource, data), self._schema.names_to_answer):
            yield replace(self._encode(self._schema, table, slice(None)), progress=progress)

    def one(self, data: Data, position: int) -> Reading:
        """Encode one row or image as a batch of one. Only that one is read, so a fault in another does no harm."""
        if isinstance(self._schema, ImageSchema):
            pictures = _pictures(data, self._schema)
            items = pictures.items
            _require_position(position, len(items), "image")
            chosen = slice(position, position + 1)
            return self._read_images(self._schema, Pictures(pictures.names[chosen], items[chosen]))
        table = read_table(cast(TableSource, data), self._schema.names_to_answer)
        _require_position(position, len(table.cells), "row")
        return self._encode(self._schema, table, [position])

    def note_unmatched(self, reading: Reading, unmatched: NDArray[np.bool_]) -> list[str]:
        """Remember which of a part's readable images match nothing, and return the cell of `unfamiliar` for each."""
        marks = reading.with_gaps(unmatched.astype(float)) == 1
        self._unmatched += compress(reading.files or (), marks)
        return [MATCHES_NOTHING if mark else "" for mark in marks]

    def absorb(self, later: "Reader") -> None:
        """Add what another has to say of the data that follows this one's."""
        self._notes |= later._notes
        self._unmatched += later._unmatched
        if self._unfamiliar and later._unfamiliar:
            self._unfamiliar.absorb(later._unfamiliar)

    def warnings(self) -> list[UserWarning]:
        """List what there is to say of all that has been read."""
        notes = list(self._notes)
        if notes[_MOST_NOTES:]:
            notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES:,} more such notes on this data."]
        unfamiliar = self._unfamiliar.warning() if self._unfamiliar else None
        if self._unmatched:
            unfamiliar = UnfamiliarValuesWarning(
                f"The model knows nothing like {counted(len(self._unmatched), 'image')}, so its answer there means "
                f"little, however sure it sounds: {listing(self._unmatched, _LISTED_IMAGES)}."
            )
        return [*map(UserWarning, notes), *([unfamiliar] if unfamiliar else [])]

    def _encode(self, schema: TableSchema, table: RawTable, rows: Any) -> Reading:
        assert self._unfamiliar is not None
        notes = list(table.notes)
        x = schema.encode(table, notes, rows)
        self._notes |= dict.fromkeys(notes)
        table = replace(table, cells=table.cells.iloc[rows])
        unfamiliar = find_unfamiliar(schema, self._profile, x)
        self._unfamiliar.add(table, unfamiliar)
        return Reading(x, np.ones(len(x), dtype=bool), table=table, unfamiliar=unfamiliar)

    def _read_images(self, schema: ImageSchema, pictures: Pictures) -> Reading:
        names = pictures.names
        decoded = decode_all(pictures.items, schema.shape)
        if not decoded.problems:
            no_errors = [""] * len(names) if self._reads_a_piece else None
            return Reading(decoded.x, np.ones(len(names), dtype=bool), names, no_errors)
        unreadable = listing([f"{names[place]} ({why})" for place, why in decoded.problems.items()], _LISTED_IMAGES)
        if not len(decoded.x) and not self._reads_a_piece:
            raise InputError(f"This model takes images, and none could be read: {unreadable}.")
        errors = [decoded.problems.get(place, "") for place in range(len(names))]
        self._notes[f"Images that cannot be read have no prediction: {unreadable}."] = None
        return Reading(decoded.x, np.array(errors) == "", names, errors)


def read_to_measure(schema: Schema, table: TableSource) -> Examples:
    """Encode the rows of `table` with their targets, leaving out those of a class that the model does not know."""
    if not isinstance(schema, TableSchema):
        raise InputError("Only a model of tables can be measured anew. Leave out --measure.")
    examples = read_test_table(table, schema, [])
    known = examples.y >= 0 if schema.target.labels else np.ones(len(examples.y), dtype=bool)
    if known.sum() < 2:
        raise InputError("To measure the model, the data needs at least two rows with a target that it knows.")
    return Examples(examples.x[known], examples.y[known])


def _pictures(data: Data, schema: ImageSchema) -> Pictures:
    """Find the images that `data` is, or that it lists if it is a table."""
    names_a_table = isinstance(data, str | Path) and bool(_TABLE_ENDINGS & {*map(str.lower, Path(data).suffixes[-2:])})
    if not (names_a_table or is_frame(data) or isinstance(data, TableFile)):
        return find_pictures(cast(ImageSource, data), schema.shape)
    source = cast(TableSource, data)
    table = read_table(source, ExpectedNames([schema.column], answers_every_row=True))
    return listed_pictures(table.cells[find_image_column(table, schema.column)], folder_of(source))


def _require_position(position: int, count: int, noun: str) -> None:
    if not 0 <= position < count:
        raise InputError(f"There is no {noun} number {position}: there are {count:,}, counted from 0.")
