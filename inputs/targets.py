"""The columns to predict: classes in the user's own labels, or numbers in the user's units."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import text_of
from treetune.inputs.columns import Spelling
from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.frames.conversion import holds_containers
from treetune.inputs.guessing.spellings import Reading, exponent_for, infer_spelling, read_in_its_units
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.levels import count_levels, match_levels, merging_note, sort_levels
from treetune.inputs.parsing.numbers import read_numbers
from treetune.inputs.problem import TargetShape, Task
from treetune.inputs.tables import RawTable

Label = str | int | float | bool

MAX_CLASSES = 1_000
_MAX_GUESSED_CLASSES = 20
_REMEDY = "Correct those cells, give --strays-as-gaps to leave their rows out, or use --task classification."


@dataclass(frozen=True)
class Target:
    """The columns to predict, and how to read them."""

    names: tuple[str, ...]
    labels: tuple[Label, ...] = ()
    """The classes, in the order of the probabilities. Empty for regression."""
    spellings: tuple[Spelling, ...] = ()
    """Of each target of a regression."""
    positive: int | None = None
    """Of two classes, the index of the one that the user named as positive."""

    @property
    def task(self) -> Task:
        """Classification if there are labels, and else regression."""
        return "classification" if self.labels else "regression"

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the classes, or of the targets."""
        scaled = (spelling.scaled_name(name) for spelling, name in zip(self.spellings, self.names, strict=False))
        return tuple(map(str, self.labels)) or tuple(scaled) or self.names

    @property
    def scales(self) -> tuple[float, ...]:
        """What each target's encoded numbers are multiplied by to be the user's. Empty if they all are already."""
        is_scaled = any(spelling.exponent for spelling in self.spellings)
        return tuple(spelling.scale for spelling in self.spellings) if is_scaled else ()

    def decode(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Bring encoded values [..., targets] to the user's units."""
        return values * np.array(self.scales) if self.scales else values

    def encode(
        self, cells: pd.DataFrame, conventions: Conventions | None = None, trust_saved_mark: bool = False
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Read the targets of a table's rows.

        Args:
            cells: The target columns.
            conventions: Those of their table.
            trust_saved_mark: Whether each saved decimal mark goes before that of the table's other columns.

        Returns:
            The targets of the rows that have one, and the mask of those rows. Classes are indices [N], with -1 for a
            label that is new. Numbers are [N, targets].
        """
        if self.labels:
            codes = match_levels(_class_cells(cells.iloc[:, 0]), tuple(map(text_of, self.labels)))
            present = ~np.isnan(codes)
            return codes[present].astype(np.int64), present
        conventions = conventions or Conventions(RawTable(cells), [])
        spellings = self.spellings or (Spelling(),) * len(self.names)
        numbers = np.column_stack(
            [
                spelling.read(column, conventions, _REMEDY, trust_saved_mark)
                for spelling, (_, column) in zip(spellings, cells.items(), strict=True)
            ]
        )
        complete: NDArray[np.bool_] = np.asarray(~np.isnan(numbers).any(axis=1))
        return numbers[complete], complete


def infer_target(
    cells: pd.DataFrame,
    task: Task | None,
    from_text: bool,
    conventions: Conventions | None = None,
    notes: list[str] | None = None,
    verbatim: bool = True,
    forgives: bool = False,
) -> Target:
    """Find the classes, or the spelling of the numbers, in the training data's target columns.

    Args:
        cells: The target columns.
        task: What the user said it is, or None to guess.
        from_text: Whether the cells came from a file, where 1 and "1" cannot be told apart.
        conventions: Those of their table.
        notes: Gains a note if labels are merged, or numbers are taken for classes or are scaled.
        verbatim: Whether labels that differ only in case and spacing stay apart.
        forgives: Whether a stray word among numbers is a gap.
    """
    for name, column in cells.items():
        if holds_containers(column):
            raise InputError(f"Target {name!r} holds lists, records or binary data. Give one label or number a row.")
    notes = [] if notes is None else notes
    names = tuple(cells.columns)
    if len(names) > 1 and task == "classification":
        raise InputError("Classification takes one target column. Several targets must all be numbers.")
    if len(names) > 1 or (task or _guess_task(cells.iloc[:, 0])) == "regression":
        conventions = conventions or Conventions(RawTable(cells), [])
        forgives = forgives or conventions.takes_strays_for_gaps
        spellings = [_number_target(column, conventions, forgives, notes) for _, column in cells.items()]
        return Target(names, spellings=tuple(spellings))
    column = _class_cells(cells.iloc[:, 0])
    counts, merged = count_levels(column, verbatim)
    if merged:
        notes.append(merging_note(names[0], merged))
    keep_text = not from_text and all(isinstance(value, str) for value in column.dropna().unique())
    target = _class_target(names[0], counts, keep_text)
    if task is None and not isinstance(column.dtype, pd.CategoricalDtype):
        notes += notes_on_numbers_as_classes(target)
    return target


def notes_on_numbers_as_classes(target: Target) -> list[str]:
    """Say so if the classes are numbers, which may as well be amounts. 0 and 1, and their like, are not."""
    numbers = read_numbers(pd.Series(target.output_names))
    values = numbers.by_point[~np.isnan(numbers.by_point)]
    if len(values) < max(2, len(target.labels) / 2) or set(values) in ({0, 1}, {-1, 1}, {1, 2}):
        return []
    return [
        f"Target {target.names[0]!r} has {len(values)} numbers, from {values.min():g} to {values.max():g}, and is "
        "taken for classes. If they are amounts, give --task regression; --task classification ends this warning."
    ]


def with_positive(target: Target, label: str | None) -> Target:
    """Return the target with the class of that label as its positive one, if a label is given."""
    if label is None:
        return target
    if len(target.labels) != 2:
        found = f"has {len(target.labels)} classes" if target.labels else "is read as numbers"
        raise InputError(f"--positive needs two classes, and {target.names[0]!r} {found}. Drop it.")
    [code] = match_levels(pd.Series([label]), tuple(map(text_of, target.labels)))
    if not code >= 0:
        raise unknown_name("class for --positive called", label, target.output_names)
    return replace(target, positive=int(code))


def target_shapes(y: NDArray[Any]) -> tuple[TargetShape, ...]:
    """Describe each target of a regression's values [N, targets]. Class indices have no shape."""
    if y.ndim == 1:
        return ()
    return tuple(TargetShape(_skew(values), bool((values < 0).any()), bool((values == 0).any())) for values in y.T)


def _skew(values: NDArray[np.float64]) -> float:
    if values.min() == values.max():
        return 0.0
    shrunk = values / np.abs(values).max()  # cubes of the values themselves could overflow
    return round(float((((shrunk - shrunk.mean()) / shrunk.std()) ** 3).mean()), 3)


def _as_numbers(cells: pd.Series) -> Reading:
    reading = read_in_its_units(cells, is_guess=False)
    assert reading is not None
    return reading


def _number_target(cells: pd.Series, conventions: Conventions, forgives: bool, notes: list[str]) -> Spelling:
    spelling, values = infer_spelling(cells, _as_numbers(cells), conventions, _REMEDY, forgives)
    if len(np.unique(values[~np.isnan(values)])) < 2:
        raise InputError(f"Target {cells.name!r} never varies, so there is nothing to learn.")
    spelling = replace(spelling, exponent=exponent_for(float(np.nanmax(np.abs(values)))))
    if spelling.quantity and spelling.unit:
        notes.append(f"Target {cells.name!r} is read, and predicted, as a number in {spelling.unit}.")
    if spelling.exponent:
        notes.append(
            f"Explanations and charts show {cells.name!r} in units of 1e{spelling.exponent}. "
            "Predictions and errors are in your own."
        )
    return spelling


def _class_target(name: str, texts: Collection[str], keep_text: bool) -> Target:
    levels = sort_levels(list(texts))
    labels = levels if keep_text else _typed_labels(levels)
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
    """Empty the gaps. Among numbered classes, "NA" and infinity are gaps. Among named ones, "NA" is a name."""
    numbers = read_numbers(cells)
    is_gap = np.isnan(numbers.by_point)
    return cells if numbers.unreadable.any() or is_gap.all() else cells.mask(is_gap)


def _guess_task(cells: pd.Series) -> Task:
    reading = _as_numbers(cells)
    numbers = (
        reading.numbers if cells.nunique() > _MAX_GUESSED_CLASSES or cells.dtype.kind == "m" else read_numbers(cells)
    )
    present = numbers.by_point[~np.isnan(numbers.by_point)]
    n_values = len(np.unique(present))
    if isinstance(cells.dtype, pd.CategoricalDtype) or n_values <= 2:
        return "classification"
    if numbers.unreadable.any() or len(numbers.units) > 1:
        # Many different numbers and a stray word are a regression with a typo, which is then reported.
        n_words = cells[numbers.unreadable].nunique()
        has_typo = n_values > _MAX_GUESSED_CLASSES and (numbers.unreadable.sum() < len(present) or n_words <= 3)
        return "regression" if has_typo else "classification"
    are_few_codes = n_values <= min(_MAX_GUESSED_CLASSES, len(present) / 3) and (present % 1 == 0).all()
    return "classification" if are_few_codes else "regression"


def _typed_labels(texts: tuple[str, ...]) -> tuple[Label, ...]:
    """Make booleans or numbers of the labels if each is spelled as Python would spell it, so "007" stays text."""
    if set(texts) <= {"False", "True"}:
        return tuple(text == "True" for text in texts)
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return tuple(sorted(map(int, texts)))
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.0|\.[0-9]{0,5}[1-9])?", text) for text in texts):
        return tuple(sorted(set(map(float, texts))))
    return texts
