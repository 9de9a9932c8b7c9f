"""Where each box and edge of a tree goes: the root at the left, and each subtree in a band of its own."""

from dataclasses import dataclass, field

from treetune.models.explanation import Share, Vertex
from treetune.reports.cells import cell_text
from treetune.reports.lettering import text_width, wrap

LINE = 16
PADDING = 8
BAR = 6
PICTURE = 112
_TEXT_WIDTH = 270
_LABEL_WIDTH = 170
_LABEL_SIZE = 11
_LABEL_LINE = 13
_STUB = 10
_SPACING = 10


@dataclass
class Node:
    vertex: Vertex
    title: list[str]
    lines: list[str]
    label: list[str]
    """Above the edge that leads here; `traffic` stands below it."""
    traffic: str
    children: list["Node"] = field(default_factory=list)
    left: float = 0
    middle: float = 0
    width: float = 0
    edge: str = ""
    """As an SVG path."""

    @property
    def text_height(self) -> float:
        return LINE * (len(self.title) + len(self.lines)) + PADDING

    @property
    def height(self) -> float:
        card = self.vertex.card
        return self.text_height + (PICTURE if card.pictures else BAR if card.mix else 0)

    @property
    def top(self) -> float:
        return self.middle - self.height / 2

    @property
    def edge_width(self) -> float:
        return 1.5 if self.vertex.traffic is None else round(1 + 5 * self.vertex.traffic, 1)

    @property
    def own_width(self) -> float:
        texts = [*(text_width(line, bold=True) for line in self.title), *map(text_width, self.lines)]
        return max(max(texts, default=0) + 2 * PADDING, PICTURE if self.vertex.card.pictures else 0)

    @property
    def label_width(self) -> float:
        return max(text_width(text, _LABEL_SIZE) for text in [*self.label, self.traffic])

    @property
    def room(self) -> float:
        label_height = _LABEL_LINE * max(len(self.label), bool(self.traffic)) + 3
        return max(self.height, 2 * label_height) + _SPACING

    @property
    def band(self) -> float:
        return max(self.room, sum(child.band for child in self.children))


class TreeLayout:
    def __init__(self, root: Vertex) -> None:
        self.nodes: list[Node] = []
        first = _node(root, "", is_root=True)
        self._place([first], 1)
        _stack(first, 0)
        self.height = first.band
        self.width = max(node.left + node.width for node in self.nodes) + 2
        for parent in self.nodes:
            for child in parent.children:
                start = parent.left + parent.width
                child.edge = f"M{start:.0f},{parent.middle:.0f} h{_STUB} V{child.middle:.0f} H{child.left:.0f}"

    def _place(self, siblings: list[Node], left: float) -> None:
        for node in siblings:
            alike = [other for other in siblings if bool(other.children) == bool(node.children)]
            node.left, node.width = left, round(max(other.own_width for other in alike))
            self.nodes.append(node)
            if node.children:
                gap = _STUB + max(child.label_width for child in node.children) + 11
                self._place(node.children, round(left + node.width + gap))


def _node(vertex: Vertex, label: str, is_root: bool = False) -> Node:
    card = vertex.card
    return Node(
        vertex,
        wrap(card.title, _TEXT_WIDTH, bold=True),
        [part for line in card.lines for part in wrap(line, _TEXT_WIDTH)],
        wrap(label, _LABEL_WIDTH, _LABEL_SIZE),
        "" if is_root or vertex.traffic is None else cell_text(Share(vertex.traffic)),
        [_node(child, label) for label, child in vertex.edges],
    )


def _stack(node: Node, top: float) -> None:
    band = node.band
    below = top + (band - sum(child.band for child in node.children)) / 2
    for child in node.children:
        _stack(child, below)
        below += child.band
    between = (node.children[0].middle + node.children[-1].middle) / 2 if node.children else top
    node.middle = round(min(max(between, top + node.room / 2), top + band - node.room / 2))
