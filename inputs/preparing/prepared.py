"""What reading a user's data yields, and the checks that tables and images share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows
from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.preparing.splits import duplicate_groups
from treetune.inputs.schema import Schema
from treetune.inputs.targets import Target

Samples = dict[str, list[str]]
"""`Dataset.sample_rows` as a client would send them: texts by column, or images in base64."""
IMAGE_COLUMN = "image"
_FEW_DISTINCT_ROWS = 30


@dataclass(frozen=True)
class PreparedData:
    """A user's data, read and split for a search."""

    schema: Schema
    dataset: Dataset
    test: Examples | None
    warnings: tuple[str, ...]
    samples: Samples


def check_labelled(rows: pd.Index, present: NDArray[np.bool_], what: str, warnings: list[str]) -> None:
    """Warn of the rows that have no target, and refuse data in which most have none.

    Args:
        rows: Where each row stood.
        present: Which of them have a target.
        what: What messages call the data.
        warnings: Gains the warning.
    """
    if not len(rows):
        raise InputError(f"The {what} has no rows.")
    if not present.all():
        gaps = f"The target is missing in {(~present).sum():,} of {len(rows):,} rows of the {what}"
        if present.mean() < 0.5:
            raise InputError(f"{gaps}. Check the target, or remove those rows.")
        warnings.append(f"{gaps} ({describe_rows(rows[~present])}); they are left out.")


def groups_of_copies(examples: Examples, warnings: list[str]) -> NDArray[np.intp] | None:
    """Group the copies of each row for `assign_folds`, since a copy in training would flatter the validation.

    Returns:
        None if there are no copies, or too few rows differ.
    """
    groups = duplicate_groups(examples)
    n_distinct = int(groups.max()) + 1
    if n_distinct == len(groups):
        return None
    if n_distinct >= _FEW_DISTINCT_ROWS:
        return groups
    warnings.append(f"Only {n_distinct} rows differ, too few to keep copies of a row out of its validation.")
    return None


def class_warnings(target: Target, examples: Examples, test: Examples | None) -> list[str]:
    """Word the warnings about classes that have a single row, or are only in the test data."""
    if not target.labels:
        return []
    warnings = []
    counts = np.bincount(examples.y, minlength=len(target.labels))
    single = [repr(target.labels[code]) for code in np.flatnonzero(counts == 1)]
    if single:
        warnings.append(f"Classes with a single row are trained on but never validated: {listing(single)}.")
    n_new = 0 if test is None else int((test.y < 0).sum())
    if n_new:
        warnings.append(f"{n_new} test rows have a class that is not in the training data, and count as wrong.")
    return warnings
