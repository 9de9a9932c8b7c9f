"""What a grown forest reads, in the user's names and units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from treetune.inputs.columns import Column
from treetune.inputs.schema import TableSchema
from treetune.models.base.explainer import cell_in_row, column_value
from treetune.models.dndt.grown.encoder import GAP, CutEncoder
from treetune.models.explanation import short_number
from treetune.models.model import Model
from treetune.models.tabular.derived.encoder import DerivingEncoder
from treetune.models.tabular.derived.naming import COUNT, GROUP_NUMBER, WORD_FLAG, DerivedNames

_ABOVE_GAPS = GAP / 1000  # a cut below this parts the gaps from all numbers


class Encoding:
    """A grown forest's encoder as its two steps: from rows to columns, own and derived, and from those to inputs.

    Attributes:
        deriving: The encoder of the first step, if it derives anything.
        cutting: That of the second.
        column_of: For each of the forest's inputs, the column that it comes from.
    """

    def __init__(self, model: Model) -> None:
        encoder = model.scaling.encoder
        self.deriving = encoder if isinstance(encoder, DerivingEncoder) else None
        cutting = self.deriving.then if self.deriving else encoder
        assert isinstance(cutting, CutEncoder)
        self.cutting = cutting
        self.column_of = torch.tensor([*range(cutting.n_features), *(place for place, _ in cutting.one_hot)])

    def columns(self, x: Tensor) -> Tensor:
        """Return the table's features and the derived columns. [B, as the dataset holds them] -> [B, columns]"""
        return self.deriving.derive(x) if self.deriving else x[:, : self.cutting.n_features]


@dataclass(frozen=True)
class _Derived:
    kind: str
    name: str


class ColumnWording:
    """Puts the columns of an `Encoding`, their values and their cuts into words.

    Attributes:
        names: Of the table's features, and then of the derived columns.
    """

    def __init__(self, encoding: Encoding, schema: TableSchema, on_scale: Callable[[str], str]) -> None:
        self._cutting = encoding.cutting
        self._own = schema.used
        by_kind = DerivedNames(encoding.deriving, schema, on_scale).by_kind() if encoding.deriving else {}
        self._derived = [_Derived(kind, name) for kind, names in by_kind.items() for name in names]
        self.names = [column.name for column in self._own] + [derived.name for derived in self._derived]

    def value(self, cells: list[float], place: int) -> str:
        """Write one of a row's columns."""
        if place < len(self._own):
            return cell_in_row(self._own, cells, place)
        kind = self._derived[place - len(self._own)].kind
        if kind == WORD_FLAG:
            return "no" if cells[place] else "yes"
        return _derived_value(kind, cells[place])

    def question(self, place: int, cut: float) -> str:
        """Write what it means that the forest's input of that place is above `cut`, without the column's name."""
        if place >= len(self.names):
            column, code = self._cutting.one_hot[place - len(self.names)]
            return f"is {self._own[column].levels[code]}"
        if place < len(self._own):
            return _own_question(self._own[place], cut)
        kind = self._derived[place - len(self._own)].kind
        return "yes" if kind == WORD_FLAG else f"> {_derived_value(kind, cut)}"


def _derived_value(kind: str, value: float) -> str:
    if kind == COUNT:
        return short_number(math.expm1(value), 2)
    return short_number(value, 3) if kind == GROUP_NUMBER else f"{value:+z.2f} sd"


def _own_question(column: Column, cut: float) -> str:
    if cut < _ABOVE_GAPS:
        return "is not missing"
    if not column.levels:
        return f"> {column_value(column, cut, digits=7 if cut % 1 == 0.5 else 4)}"
    if cut < 0:
        return "is not new or rare"
    first = math.floor(cut) + 1
    return f"{'is' if first + 1 == len(column.levels) else '≥'} {column.levels[first]}"
