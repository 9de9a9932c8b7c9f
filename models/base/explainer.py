"""The part of a family that says how a trained model decides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from treetune.inputs.columns import Column
from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError
from treetune.inputs.monotone import positive_class
from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.targets import Target
from treetune.models.base.notation import name_text, quoted
from treetune.models.base.point_scale import PointScale
from treetune.models.explanation import Card, Explanation, Figure, Mix, class_lines, short_number
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import chunk_size_for

TreeT = TypeVar("TreeT", bound=NeuralTree)
Lens = nn.Module
"""All that lies between rows as the dataset holds them and a tree's input. Gradients pass through it."""

_MOST_DIGITS = 15  # of a float64


class Explainer(ABC, Generic[TreeT]):
    """The account that a family gives of one trained model.

    Args:
        model: The model.
        schema: How its data is read, which gives the columns and the target their names.
        lens: The way from a row to the tree's input.
        figures: What `measure` returned for this model, or nothing if it was never measured.
    """

    drawn_inference: ClassVar[str | None] = None
    """For a soft model: the tree's inference that follows the drawn path. Its agreement is measured and shown."""

    def __init__(self, model: Model, schema: Schema, lens: Lens, figures: Mapping[str, Any]) -> None:
        self.model = model
        self.tree = cast(TreeT, model.tree)
        self.schema = schema
        self.target = schema.target
        self.lens = lens
        self.figures = figures
        self.columns: Sequence[Column] = schema.used if isinstance(schema, TableSchema) else ()
        """One for each input column. A cell holds a number less its `origin`, or an index into `levels`."""

    @staticmethod
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """Return, as JSON, the totals over held-out rows that the explanation shows.

        It makes one pass over them at most, and keeps no row.
        """
        return {}

    def use_scale(self, scale: PointScale) -> None:
        """Show the model as whole points on `scale` from now on, or raise an `InputError` if it has no points."""
        raise no_points_error()

    @abstractmethod
    def whole(self) -> Explanation:
        """Explain the model as a whole."""

    @abstractmethod
    def one(self, row: Tensor) -> Explanation:
        """Explain the answer for a row [columns] or an image [H, W, C].

        The caller puts the served answer in place of the title.
        """

    @property
    def measured_rows(self) -> str:
        """The rows behind `figures`, in words such as "1,200 validation rows"."""
        source = self.figures.get("source", "validation")
        noun = "rows" if self.columns else "images"
        return f"{self.figures['rows']:,} {source} {noun}"

    def answer(self, output: Sequence[float]) -> tuple[str, ...]:
        """Put probabilities, or values in the user's units, in a few words each."""
        return answer_words(self.target, output)

    def mix(self, output: Sequence[float]) -> Mix:
        """Pair each class with its probability. A regression has no classes."""
        if not self.target.labels:
            return ()
        return tuple(zip(self.target.output_names, output, strict=True))

    def answer_card(self, title: str, output: Sequence[float], *lines: str) -> Card:
        """Return a card that gives `output` as an answer, with `lines` below it."""
        figures = {"answer": dict(zip(self.target.output_names, output, strict=True))}
        return Card(title, (", ".join(self.answer(output)), *lines), figures=figures, mix=self.mix(output))


def no_points_error() -> InputError:
    """Word the error for a scale of points that was given for a model without any."""
    return InputError(
        "Only a scorecard can be shown as whole points, and this model is none. Explain a job's scorecard pick, as in "
        "JOB:scorecard, or leave out --base-score, --points-to-double, --base-odds and --favour."
    )


def answer_words(target: Target, output: Sequence[float]) -> tuple[str, ...]:
    """Put probabilities, or values in the user's units, in a few words each."""
    if target.labels:
        return class_lines(target.output_names, output)
    return tuple(f"{name} = {short_number(value)}" for name, value in zip(target.names, output, strict=True))


def effect_text(target: Target, change: float) -> Figure:
    """Write a change of the answer with its sign: in percentage points, or in the target's units."""
    size = f"{100 * abs(change):.1f} points" if target.labels else short_number(abs(change), 3)
    return Figure(f"{'-' if change < 0 else '+'}{size}")


def leading_output(target: Target, answer: Sequence[float] = ()) -> int:
    """Choose the output to follow: the positive one of two classes, the likeliest of more, or the first target."""
    if len(target.labels) == 2:
        return positive_class(target)
    return answer.index(max(answer)) if target.labels else 0


def output_words(target: Target, output: int) -> str:
    """Name one of a model's outputs: a target, or the probability of a class."""
    name = target.output_names[output]
    return f"the probability of {quoted(name)}" if target.labels else name_text(name)


@torch.no_grad()
def encoded_chunks(model: Model, x: Array) -> Iterator[Tensor]:
    """Yield the tree's inputs for `x`, a chunk at a time, on the tree's device."""
    model.eval()
    device = next(model.tree.parameters()).device
    size = chunk_size_for(x[0].size)
    for start in range(0, len(x), size):
        yield model.scaling.encoder(torch.tensor(x[start : start + size])).to(device)


def column_value(column: Column, number: float, digits: int = 4) -> str:
    """Write a number that is as the dataset holds it in the user's units.

    Values that crowd around an origin get more than `digits` significant digits.
    """
    if column.origin and not number:
        digits += 4
    elif column.origin and math.isfinite(number):
        digits += max(0, math.ceil(math.log10(abs(column.origin / number))))
    return short_number(number + column.origin, min(digits, _MOST_DIGITS))


def cell_text(column: Column, cell: float) -> str:
    """Write a cell that is as the dataset holds it in the user's own words or units."""
    if math.isnan(cell):
        return "missing"
    if column.levels:
        return column.levels[int(cell)] if cell >= 0 else "a new value"
    return column_value(column, cell, digits=7)


def cell_in_row(columns: Sequence[Column], row: Sequence[float], place: int) -> str:
    """Write one of a row's cells as `cell_text` does or, where a declared code stood, name that code."""
    column = columns[place]
    if column.codes and not math.isnan(row[place + 1]):
        return f"the code {column.codes[int(row[place + 1])]}"
    return cell_text(column, row[place])
