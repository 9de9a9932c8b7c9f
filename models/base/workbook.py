"""The hook by which a family lays its models out as a spreadsheet. What it returns is plain data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from treetune.inputs.problem import Problem
from treetune.inputs.schema import TableSchema
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.base.point_scale import PointScale

TreeT = TypeVar("TreeT")

Cell = str | float | None
"""A text is never a formula, whatever it starts with."""


@dataclass
class Sheet:
    """One sheet of a workbook.

    Args:
        title: The name on its tab.
        rows: Its cells.
        headings: The indices of the rows that head a table.
    """

    title: str
    rows: list[Sequence[Cell]] = field(default_factory=list)
    headings: set[int] = field(default_factory=set)

    def add_heading(self, *cells: Cell) -> None:
        """Add a row that heads a table."""
        self.headings.add(len(self.rows))
        self.rows.append(cells)


class WorkbookWriter(ABC, Generic[TreeT]):
    """Lays one model out as sheets.

    Args:
        tree: The trained module.
        schema: Gives the names of its columns, categories and outputs.
        problem: Its task and features.
        scale: That of the whole points to show as well, if any.
        decision: How its probabilities become a label.
    """

    file_name: ClassVar[str]

    def __init__(
        self,
        tree: TreeT,
        schema: TableSchema,
        problem: Problem,
        scale: PointScale | None,
        decision: Decision = LIKELIEST,
    ) -> None:
        self.tree = tree
        self.schema = schema
        self.problem = problem
        self.scale = scale
        self.decision = decision

    @abstractmethod
    def sheets(self) -> list[Sheet]:
        """Return the sheets in their order."""
