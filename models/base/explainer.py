"""The part of a family that says how a trained model decides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from treetune.inputs.columns import Column
from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.targets import Target
from treetune.models.explanation import Card, Explanation, Mix, class_lines, short_number
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import chunk_size_for

TreeT = TypeVar("TreeT", bound=NeuralTree)
Lens = nn.Module
"""All that lies between rows as the dataset holds them and a tree's input. Gradients pass through it."""


class Explainer(ABC, Generic[TreeT]):
    """`figures` is what `measure` returned for this model, or empty if it was never measured."""

    drawn_inference: ClassVar[str | None] = None
    """For a soft model: the tree's inference that follows the drawn path. Its agreement is measured and shown."""

    def __init__(self, model: Model, schema: Schema, lens: Lens, figures: Mapping[str, Any]) -> None:
        self.model, self.tree = model, cast(TreeT, model.tree)
        self.target, self.lens, self.figures = schema.target, lens, figures
        self.columns: Sequence[Column] = schema.used if isinstance(schema, TableSchema) else ()
        """One for each input column. A cell holds a number less its `origin`, or an index into `levels`."""

    @staticmethod
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """As JSON, the totals over held-out rows that the explanation shows. One pass at most, and no row is kept."""
        return {}

    @abstractmethod
    def whole(self) -> Explanation: ...

    @abstractmethod
    def one(self, row: Tensor) -> Explanation:
        """For a row [columns] or an image [H, W, C]. The caller puts the served answer in place of the title."""

    @property
    def measured_rows(self) -> str:
        source, what = self.figures.get("source", "validation"), "rows" if self.columns else "images"
        return f"{self.figures['rows']:,} {source} {what}"

    def answer(self, output: Sequence[float]) -> tuple[str, ...]:
        return answer_words(self.target, output)

    def mix(self, output: Sequence[float]) -> Mix:
        return tuple(zip(self.target.output_names, output, strict=True)) if self.target.labels else ()

    def answer_card(self, title: str, output: Sequence[float], *lines: str) -> Card:
        figures = {"answer": dict(zip(self.target.output_names, output, strict=True))}
        return Card(title, (", ".join(self.answer(output)), *lines), figures=figures, mix=self.mix(output))


def answer_words(target: Target, output: Sequence[float]) -> tuple[str, ...]:
    """Probabilities, or values in the user's units, in a few words each."""
    if target.labels:
        return class_lines(target.output_names, output)
    return tuple(f"{name} = {short_number(value)}" for name, value in zip(target.names, output, strict=True))


@torch.no_grad()
def encoded_chunks(model: Model, x: Array) -> Iterator[Tensor]:
    """The tree's inputs for `x`, on the tree's device."""
    device = next(model.eval().tree.parameters()).device
    size = chunk_size_for(x[0].size)
    for start in range(0, len(x), size):
        yield model.scaling.encoder(torch.tensor(x[start : start + size])).to(device)


def column_value(column: Column, number: float, digits: int = 4) -> str:
    """A number as the dataset holds it, in the user's units. Values that crowd around an origin get more digits."""
    if column.origin and number and math.isfinite(number):
        digits += max(0, math.ceil(math.log10(abs(column.origin / number))))
    return short_number(number + column.origin, min(digits + (4 if column.origin and not number else 0), 15))


def cell_text(column: Column, cell: float) -> str:
    if math.isnan(cell):
        return "missing"
    if column.levels:
        return column.levels[int(cell)] if cell >= 0 else "a new value"
    return column_value(column, cell, digits=7)
