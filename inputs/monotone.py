"""Monotone columns: those along which a model's answer may move one way only."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import TRUTHS, comparable_value, fold_text
from treetune.inputs.columns import Column, Spelling
from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.targets import Target

Direction = Literal["up", "down"]
Quote = Callable[[str], str]
SIGNS: dict[Direction, int] = {"up": 1, "down": -1}
PROMISE_TERMS = "Monotone by construction, all else being equal. A missing value or a code may go either way."
"""What stands before a promise's sentences where a model is shown apart from its search."""

# Only those that may sort after their opposite matter here.
_NEGATIVE_LABEL = re.compile(r"no|n|nein|nee|nej|nie|none|normal|neg|negative|false|low|-|(no|not|non)[ _-].+")
_NEGATIONS = ("no", "non", "not", "un", "in", "dis")
_CLEAR_TREND = 4.0  # in standard errors of a rank correlation


def positive_class(target: Target) -> int:
    """Return the index of the one of two classes that a threshold is about, and whose probability `up` raises.

    Unless the user named it, it is the larger of two numbers. Of two words it is the second, unless only that one
    reads as a no.
    """
    if target.positive is not None:
        return target.positive
    first, second = map(fold_text, target.output_names)
    first_value = comparable_value(first)
    second_value = comparable_value(second)
    if isinstance(first_value, float) and isinstance(second_value, float):
        return int(second_value > first_value)
    return 0 if _denies(second, first) and not _denies(first, second) else 1


def positive_or_second(target: Target) -> int:
    """Return `Problem.positive` for any target."""
    return positive_class(target) if len(target.labels) == 2 else 1


def _denies(label: str, other: str) -> bool:
    return bool(_NEGATIVE_LABEL.fullmatch(label)) or label in [prefix + other for prefix in _NEGATIONS]


def sign_of(direction: Direction, target: Target) -> int:
    """Turn a user's direction into `Feature.monotone`, which for two classes is about the second."""
    is_reversed = bool(target.labels) and positive_class(target) == 0
    return -SIGNS[direction] if is_reversed else SIGNS[direction]


def check_target(target: Target) -> None:
    """Refuse a target that has no up and down."""
    if len(target.labels) > 2:
        raise InputError(
            f"--monotone needs two classes or a regression, and {target.names[0]!r} has {len(target.labels)} classes. "
            "If they are numbers in an order, give --task regression."
        )


def as_ordered(column: Column, notes: list[str]) -> Column:
    """Return the way to read a column so that its first feature holds all that a model sees of its values.

    Args:
        column: How it would be read if it were not monotone.
        notes: Gains a note if parts of a date are dropped.

    Raises:
        InputError: Its values have no order, or it is no input.
    """
    name = column.name
    if column.kind == "ignored":
        raise InputError(
            f"--monotone names {name!r}, which is not an input: it is ignored, a group or a weight, or it says "
            f"nothing. Drop it from --monotone, or give --column '{name}=number'."
        )
    if column.kind == "text":
        raise InputError(
            f"--monotone names {name!r}, which is read as text, and words have no order. Drop it from --monotone."
        )
    if column.kind == "category":
        if {TRUTHS.get(fold_text(level)) for level in column.levels} != {False, True}:
            raise InputError(
                f"--monotone names {name!r}, which is read as categories, and those have no order. "
                f"Write its values as numbers, and give --column '{name}=number'."
            )
        return Column(name, "number", spelling=Spelling(is_fraction=True, is_yes_or_no=True))
    if len(column.date_parts) > 1:
        # The year has its fraction. Every other part falls back to its start as time goes on.
        dropped = ", ".join(column.date_parts[1:])
        notes.append(f"Column {name!r} is monotone, so it is read as a point in time, without its {dropped}.")
        return replace(column, date_parts=column.date_parts[:1])
    return column


def notes_on_contrary_columns(
    schema: TableSchema, problem: Problem, x: NDArray[np.float32], y: NDArray[Any]
) -> list[str]:
    """Warn of each monotone column along which these training rows clearly go the other way."""
    target = schema.target
    answers = y.reshape(len(y), -1).T  # of two classes, whether it is the second
    subjects = list(map(repr, target.names))
    if target.labels:
        subjects = [f"the rate of {target.output_names[positive_class(target)]!r}"]
    notes = []
    for place, (column, feature) in enumerate(zip(schema.sources, problem.features, strict=True)):
        if not feature.monotone:
            continue
        is_up = feature.monotone == sign_of("up", target)
        for subject, answer in zip(subjects, answers, strict=True):
            if feature.monotone * _trend(x[:, place], answer) < -_CLEAR_TREND:
                given, found, verb = ("up", "down", "falls") if is_up else ("down", "up", "rises")
                notes.append(
                    f"--monotone has {column.name!r} {given}, but in the data {subject} {verb} with it, so the "
                    f"models may ignore it. If that is not what you meant, give --monotone '{column.name}={found}'."
                )
    return notes


def _trend(values: NDArray[np.float32], answer: NDArray[Any]) -> float:
    """Return Spearman's correlation among the rows that have a value, in its standard errors."""
    ranks = pd.DataFrame({"value": values, "answer": answer}).dropna().rank()
    if (ranks.nunique() < 2).any():
        return 0.0
    return float(ranks["value"].corr(ranks["answer"])) * math.sqrt(len(ranks) - 1)


@dataclass(frozen=True)
class Promise:
    """What a model guarantees about its monotone columns, in the user's terms.

    Args:
        columns: The direction of each, by its name in the table.
        positive: Of two classes, the one whose probability the directions are about.
        sentences: The same in words, one for each column.
    """

    columns: dict[str, Direction]
    positive: str | None
    sentences: tuple[str, ...]

    @staticmethod
    def of(schema: Schema, problem: Problem, write_name: Quote = repr, write_label: Quote = repr) -> "Promise | None":
        """Return the promise of any model of `problem`, or None if no column is monotone.

        Its sentences give columns' names as `write_name` does, and classes as `write_label` does.
        """
        if not isinstance(schema, TableSchema) or not problem.is_constrained:
            return None
        target = schema.target
        directions: dict[str, Direction] = {}
        sentences = []
        for column, feature in zip(schema.sources, problem.features, strict=True):
            if feature.monotone:
                directions[column.name] = "up" if feature.monotone == sign_of("up", target) else "down"
                ruled_out = _ruled_out(directions[column.name], target, write_name, write_label)
                sentences.append(f"{_rise(column, write_name)} never {ruled_out}.")
        positive = target.output_names[positive_class(target)] if target.labels else None
        return Promise(directions, positive, tuple(sentences))


def _rise(column: Column, write_name: Quote) -> str:
    if column.spelling.is_yes_or_no:
        return f"A yes in place of a no in {write_name(column.name)}"
    return f"A {'later' if column.kind == 'date' else 'higher'} {write_name(column.name)}"


def _ruled_out(direction: Direction, target: Target, write_name: Quote, write_label: Quote) -> str:
    verb, opposite = ("lowers", "raises") if direction == "up" else ("raises", "lowers")
    if not target.labels:
        return f"{verb} {' or '.join(map(write_name, target.names))}"
    positive = positive_class(target)
    labels = list(map(write_label, target.output_names))
    return f"{verb} the probability of {labels[positive]}, nor {opposite} that of {labels[1 - positive]}"
