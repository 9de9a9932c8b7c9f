"""What reading a user's data yields."""

from dataclasses import dataclass

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import listing
from treetune.inputs.schema import Schema
from treetune.inputs.targets import Target


@dataclass(frozen=True)
class PreparedData:
    schema: Schema
    dataset: Dataset
    test: Examples | None
    warnings: tuple[str, ...]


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
