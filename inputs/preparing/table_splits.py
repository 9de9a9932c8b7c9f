"""Which rows of a table validate, given the roles that the user named."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.preparing.labelled_rows import LabelledRows
from treetune.inputs.preparing.prepared import groups_of_copies
from treetune.inputs.preparing.roles import Roles, as_repeats, read_groups, read_times
from treetune.inputs.preparing.splits import (
    ALWAYS_TRAINS,
    assign_folds,
    duplicate_groups,
    hold_out_the_latest,
    merge_groupings,
    require_rows,
)
from treetune.inputs.problem import Problem

_MANY_COLUMNS = 48


@dataclass(frozen=True)
class TableSplit:
    """A table's examples, and how each is used.

    Args:
        examples: The training table's rows, and then those of any validation file.
        folds: The fold in which each validates, or `ALWAYS_TRAINS`.
        ranks_columns: The mask of the rows on which the columns' relevance is measured.
        weights: How much each counts, if they differ.
    """

    examples: Examples
    folds: NDArray[np.int8]
    ranks_columns: NDArray[np.bool_]
    weights: NDArray[np.float64] | None

    def as_dataset(self, problem: Problem, roles: Roles) -> Dataset:
        """Return what trials see, or raise an `InputError` if the weights leave a fold empty."""
        repeats = None if self.weights is None else as_repeats(self.weights, self.examples.y)
        dataset = Dataset(
            problem, self.examples, self.folds, repeats=repeats, validation_is_given=roles.validation is not None
        )
        for fold in range(dataset.n_folds):
            if not len(dataset.validation_rows(fold)) or not len(dataset.training_rows(fold)):
                raise InputError(f"So few rows have a weight that a fold is left without any. Check {roles.weight!r}.")
        return dataset


def split_table(
    rows: LabelledRows,
    validation: LabelledRows | None,
    roles: Roles,
    n_columns: int,
    n_folds: int | None,
    usual_folds: int,
    seed: int,
    notes: list[str],
) -> TableSplit:
    """Choose the validation rows: those of a file, the latest, or folds.

    Args:
        rows: The training table's.
        validation: Those of the validation file, if there is one.
        roles: The columns that say how rows are used.
        n_columns: How many are to be ranked by their relevance.
        n_folds: How many folds the user wants, if they have said.
        usual_folds: How many suit the data otherwise.
        seed: That of the split.
        notes: Gains a note on rows that do not validate.
    """
    weights = rows.weights(roles.weight)
    if validation is not None:
        return _with_validation_file(rows.examples, weights, validation, roles.weight, notes)
    if roles.time is not None:
        times = read_times(rows.column(roles.time, "time column"), Conventions(rows.table, []))
        return _with_holdout(rows.examples, hold_out_the_latest(times), weights, notes)

    groups = groups_of_copies(rows.examples, notes)
    if roles.group is not None:
        groups = _with_copies(read_groups(rows.column(roles.group, "group column")), groups)
        usual_folds = min(usual_folds, int(groups.max()) + 1)
    return _with_folds(rows.examples, n_columns, n_folds or usual_folds, seed, groups, weights)


def _with_copies(groups: NDArray[np.intp], copies: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """Merge the user's groups that share copies of a row."""
    if copies is None:
        return groups
    merged = merge_groupings(groups, copies)
    # Where chance makes rows of different groups alike, merging them all could leave nothing to split.
    return groups if merged.max() < groups.max() / 2 else merged


def _with_folds(
    examples: Examples,
    n_columns: int,
    n_folds: int,
    seed: int,
    groups: NDArray[np.intp] | None,
    weights: NDArray[np.float64] | None,
) -> TableSplit:
    has_no_group_to_spare = groups is not None and groups.max() < n_folds
    if n_folds == 1 or n_columns <= _MANY_COLUMNS or has_no_group_to_spare:
        folds = assign_folds(examples.y, n_folds, seed, groups)
        return TableSplit(examples, folds, folds != 0, weights)
    # Among many columns some fit any rows by chance, so the rows that rank them must never validate.
    folds = assign_folds(examples.y, n_folds + 1, seed, groups)
    folds[folds == n_folds] = ALWAYS_TRAINS
    return TableSplit(examples, folds, folds == ALWAYS_TRAINS, weights)


def _with_validation_file(
    training: Examples,
    weights: NDArray[np.float64] | None,
    validation: LabelledRows,
    weight_column: str | None,
    notes: list[str],
) -> TableSplit:
    require_rows(len(training.y))
    held = validation.examples
    is_known = held.y >= 0 if held.y.ndim == 1 else np.ones(len(held.y), dtype=bool)
    if not is_known.all():
        notes.append(f"{(~is_known).sum()} validation rows have a class that training lacks, and are left out.")
    examples = training.followed_by(held.take(is_known))
    folds = np.where(np.arange(len(examples.y)) < len(training.y), ALWAYS_TRAINS, 0).astype(np.int8)
    if weights is not None:
        held_weights = validation.weights(weight_column)
        if held_weights is None:
            held_weights = np.full(len(held.y), weights.mean())
        weights = np.concatenate([weights, held_weights[is_known]])
    return _with_holdout(examples, folds, weights, notes)


def _with_holdout(
    examples: Examples, folds: NDArray[np.int8], weights: NDArray[np.float64] | None, notes: list[str]
) -> TableSplit:
    """Validate on fold 0, but for the copies of training rows in it."""
    trains = folds != 0
    groups = duplicate_groups(examples)
    is_copy = ~trains & np.isin(groups, groups[trains])
    if (trains | is_copy).all():
        raise InputError("No validation row is new: each is also a training row, or has a class that training lacks.")
    if is_copy.any():
        folds[is_copy] = ALWAYS_TRAINS
        notes.append(f"{is_copy.sum():,} validation rows are also training rows, and do not validate.")
    return TableSplit(examples, folds, trains, weights)
