"""A tree as a table with a line for each node, which fits any page however deep the tree is."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from treetune.models.explanation import Check, Vertex

_WIDEST_INDENT = 22
_ALL_INDENTS = 190
_LONG_BRANCH_NODES = 15
_LONG_BRANCH_SHARE = 0.8
_GAUGE_WIDTH = 90
_GAUGE_INSET = 4


@dataclass(frozen=True)
class Line:
    """One node's line.

    Args:
        vertex: The node.
        number: Of a fork, counted from 1 down the page. A leaf has 0.
        parent: The number of the fork above it. The root has 0.
        answer: The label of the edge that leads here.
        branches: For each fork above it, from the root down, whether another of that fork's children is still to come.
    """

    vertex: Vertex
    number: int
    parent: int
    answer: str
    branches: tuple[bool, ...]


class Outline:
    """The `lines` of the tree under `root`, each node before its children, and the pixels of one level's `indent`."""

    gauge_width = _GAUGE_WIDTH

    def __init__(self, root: Vertex) -> None:
        self.lines = list(_lines(root, count(1), 0, "", ()))
        depth = max(len(line.branches) for line in self.lines)
        self.indent = round(min(_WIDEST_INDENT, _ALL_INDENTS / max(depth, 1)), 2)
        checks = [check for line in self.lines for check in line.vertex.checks]
        self.outputs = {check.output: check for check in checks}
        """The classes or targets that some leaf has a check of, each with one such check."""
        self._ranges = {
            output: _range([check for check in checks if check.output == output]) for output in self.outputs
        }

    def gauge_x(self, check: Check, value: float) -> float:
        """Return where a value lies on the small scale that all checks of one class or target share."""
        low, high = self._ranges[check.output]
        share = min(max((value - low) / ((high - low) or 1), 0), 1)
        return round(_GAUGE_INSET + share * (_GAUGE_WIDTH - 2 * _GAUGE_INSET), 1)


def _lines(
    vertex: Vertex, numbers: Iterator[int], parent: int, answer: str, branches: tuple[bool, ...]
) -> Iterator[Line]:
    number = next(numbers) if vertex.edges else 0
    yield Line(vertex, number, parent, answer, branches)
    edges = sorted(vertex.edges, key=lambda edge: _is_long_branch(edge[1], vertex))
    for place, (label, child) in enumerate(edges, start=1):
        yield from _lines(child, numbers, number, label, (*branches, place < len(edges)))


def _is_long_branch(child: Vertex, parent: Vertex) -> bool:
    """Say whether a child holds nearly all of its parent's tree. It comes last, so that its siblings stay in sight."""
    n_nodes = len(list(child.walk()))
    return n_nodes >= _LONG_BRANCH_NODES and n_nodes >= _LONG_BRANCH_SHARE * len(list(parent.walk()))


def _range(checks: list[Check]) -> tuple[float, float]:
    """Return the range of a gauge. The interval of a few rows' mean can be far wider than the rest, and is cut."""
    if checks[0].is_rate:
        return 0, max((check.interval[1] for check in checks if check.interval), default=1)
    values = [value for check in checks for value in (check.observed, check.predicted) if value is not None] or [0]
    margin = (max(values) - min(values)) / 10
    return min(values) - margin, max(values) + margin
