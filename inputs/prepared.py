"""What reading a user's data yields, and the checks that tables and images share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.schema import Schema
from treetune.inputs.tables import places
from treetune.inputs.targets import Target

Samples = dict[str, list[str]]
"""`Dataset.sample_rows` as a client would send them: texts by column, or images in base64."""
IMAGE_COLUMN = "image"


@dataclass(frozen=True)
class PreparedData:
    schema: Schema
    dataset: Dataset
    test: Examples | None
    warnings: tuple[str, ...]
    samples: Samples


def labelled_rows(
    cells: pd.DataFrame, target: Target, what: str, warnings: list[str]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """As `Target.encode`, with a warning for the rows that have no target."""
    if not len(cells):
        raise InputError(f"The {what} has no rows.")
    y, present = target.encode(cells)
    if not present.all():
        gaps = f"The target is missing in {(~present).sum():,} of {len(cells):,} rows of the {what}"
        if present.mean() < 0.5:
            raise InputError(f"{gaps}. Check the target, or remove those rows.")
        warnings.append(f"{gaps} ({places(cells.index[~present])}); they are left out.")
    return y, present


def class_warnings(target: Target, examples: Examples, test: Examples | None) -> list[str]:
    if not target.labels:
        return []
    warnings = []
    counts = np.bincount(examples.y, minlength=len(target.labels))
    if lonely := [repr(target.labels[code]) for code in np.flatnonzero(counts == 1)]:
        warnings.append(f"Classes with a single row are trained on but never validated: {listing(lonely)}.")
    if test is not None and (n_new := int((test.y < 0).sum())):
        warnings.append(f"{n_new} test rows have a class that is not in the training data, and count as wrong.")
    return warnings
