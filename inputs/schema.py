"""How the training data was read. It is saved with a model, and reads new data the same way."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.columns import Column
from treetune.inputs.errors import InputError, listing
from treetune.inputs.tables import find_column
from treetune.inputs.targets import Target


@dataclass(frozen=True)
class TableSchema:
    """Kinds and vocabularies only. Statistics belong to each model, which fits them on its training rows."""

    columns: tuple[Column, ...]
    target: Target

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "ignored"]

    def encode(self, frame: pd.DataFrame) -> NDArray[np.float32]:
        """The input matrix [rows, used columns]. Columns are matched by name and extra ones ignored."""
        found = [find_column(frame, column.name) for column in self.used]
        missing = [repr(column.name) for column, name in zip(self.used, found, strict=True) if name is None]
        if missing:
            raise InputError(f"The data lacks columns that the model needs: {listing(missing)}.")
        matrix = np.empty((len(frame), len(found)), dtype=np.float32)
        for place, (column, name) in enumerate(zip(self.used, found, strict=True)):
            matrix[:, place] = column.encode(frame[name])
        return matrix


@dataclass(frozen=True)
class ImageSchema:
    shape: tuple[int, int, int]
    """Channels, height and width, to which every image is brought."""
    target: Target


Schema = TableSchema | ImageSchema


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {"kind": "table" if isinstance(schema, TableSchema) else "image", **asdict(schema)}


def schema_from_json(fields: dict[str, Any]) -> Schema:
    target = Target(tuple(fields["target"]["names"]), tuple(fields["target"]["labels"]))
    if fields["kind"] == "image":
        return ImageSchema(tuple(fields["shape"]), target)
    columns = (Column(**{**column, "levels": tuple(column["levels"])}) for column in fields["columns"])
    return TableSchema(tuple(columns), target)
