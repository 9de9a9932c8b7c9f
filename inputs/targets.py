"""The columns to predict: classes in the user's own labels, or numbers in the user's units."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_numbers, as_texts, match_levels, text_of
from treetune.inputs.columns import not_numbers
from treetune.inputs.errors import InputError
from treetune.inputs.problem import Task

Label = str | int | float | bool

MAX_CLASSES = 1_000
_MAX_GUESSED_CLASSES = 20


@dataclass(frozen=True)
class Target:
    names: tuple[str, ...]
    labels: tuple[Label, ...] = ()
    """The classes, in the order of the probabilities. Empty for regression."""

    @property
    def task(self) -> Task:
        return "classification" if self.labels else "regression"

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.labels)) or self.names

    def encode(self, cells: pd.DataFrame) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The targets of the rows that have one, and the mask of those rows.

        Classes are indices [N], -1 for a label that is new. Numbers are [N, targets].
        """
        if self.labels:
            codes = match_levels(_class_cells(cells.iloc[:, 0]), tuple(map(text_of, self.labels)))
            present = ~np.isnan(codes)
            return codes[present].astype(np.int64), present
        numbers = np.column_stack([_target_numbers(name, column) for name, column in cells.items()])
        complete: NDArray[np.bool_] = np.asarray(~np.isnan(numbers).any(axis=1))
        return numbers[complete], complete


def infer_target(cells: pd.DataFrame, task: Task | None, from_text: bool) -> Target:
    """`from_text` says that the cells came from a file, where 1 and "1" cannot be told apart."""
    names = tuple(cells.columns)
    if len(names) > 1 and task == "classification":
        raise InputError("Classification takes one target column. Several targets must all be numbers.")
    if len(names) > 1 or (task or _guess_task(cells.iloc[:, 0])) == "regression":
        for name, column in cells.items():
            numbers = _target_numbers(name, column)
            if len(np.unique(numbers[~np.isnan(numbers)])) < 2:
                raise InputError(f"Target {name!r} never varies, so there is nothing to learn.")
        return Target(names)
    column = _class_cells(cells.iloc[:, 0])
    texts = set(as_texts(column).unique()) - {""}
    keep_text = not from_text and all(isinstance(value, str) for value in column.dropna().unique())
    return _class_target(names[0], texts, keep_text)


def _class_target(name: str, texts: Iterable[str], keep_text: bool) -> Target:
    labels = tuple(sorted(texts)) if keep_text else _typed_labels(sorted(texts))
    if len(labels) < 2:
        found = f"only one class, {labels[0]!r}" if labels else "no values"
        raise InputError(f"Target {name!r} has {found}. Classification needs rows of at least two classes.")
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"Target {name!r} has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If it holds quantities, write them as plain numbers and use --task regression."
        )
    return Target((name,), labels)


def _class_cells(cells: pd.Series) -> pd.Series:
    """Among numbered classes, "NA" and infinity are gaps. Among named ones, "NA" is a name."""
    numbers, unreadable = as_numbers(cells)
    return cells if unreadable.any() else cells.mask(np.isnan(numbers))


def _target_numbers(name: str, cells: pd.Series) -> NDArray[np.float64]:
    numbers, unreadable = as_numbers(cells)
    if unreadable.any():
        raise not_numbers(name, cells[unreadable], "Correct those cells, or use --task classification.")
    return numbers


def _guess_task(cells: pd.Series) -> Task:
    numbers, unreadable = as_numbers(cells)
    present = numbers[~np.isnan(numbers)]
    n_values = len(np.unique(present))
    if isinstance(cells.dtype, pd.CategoricalDtype) or n_values <= 2:
        return "classification"
    if unreadable.any():
        # Many different numbers and a stray word are a regression with a typo, which is then reported.
        typo = n_values > _MAX_GUESSED_CLASSES and unreadable.sum() < len(present)
        return "regression" if typo else "classification"
    few_codes = n_values <= min(_MAX_GUESSED_CLASSES, len(present) / 3) and (present % 1 == 0).all()
    return "classification" if few_codes else "regression"


def _typed_labels(texts: list[str]) -> tuple[Label, ...]:
    """Booleans or numbers if every label is spelled as Python would spell it, so "007" stays text."""
    if set(texts) <= {"False", "True"}:
        return tuple(text == "True" for text in texts)
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return tuple(sorted(map(int, texts)))
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.0|\.[0-9]{0,5}[1-9])?", text) for text in texts):
        return tuple(sorted(set(map(float, texts))))
    return tuple(texts)
