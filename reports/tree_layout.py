"""Where each box and edge of a tree goes: the root at the left, and each subtree in a band of its own."""

from dataclasses import dataclass, field

from treetune.models.explanation import Share, Vertex
from treetune.reports.cells import cell_text
from treetune.reports.lettering import text_width, wrap

LINE_HEIGHT = 16
PADDING = 8
BAR_HEIGHT = 6
PICTURE_SIDE = 112
_TEXT_WIDTHS = (270, 190, 130)
_PAPER = (718, 900)  # the pixels that A4 has for a drawing
LEAST_SCALE = 0.72
"""How far a drawing may shrink, and still be read."""
_LABEL_WIDTH = 170
_LABEL_SIZE = 11
_LABEL_LINE_HEIGHT = 13
_STUB_LENGTH = 10  # of the part of an edge that siblings share
_SPACING = 10


@dataclass
class PlacedVertex:
    """A vertex with its text wrapped, and the place of its box in pixels.

    Args:
        vertex: What is drawn.
        title: The lines of its card's title.
        lines: The card's other lines.
        label: The lines above the edge that leads here.
        traffic: What is written below that edge.
        children: The vertices that its own edges lead to.
        left: The box's left side.
        middle: The height of the box's middle, where its edges meet it.
        width: The box's width, which it shares with siblings of its kind.
        edge: The edge that leads here, as an SVG path.
    """

    vertex: Vertex
    title: list[str]
    lines: list[str]
    label: list[str]
    traffic: str
    children: list["PlacedVertex"] = field(default_factory=list)
    left: float = 0
    middle: float = 0
    width: float = 0
    edge: str = ""

    @property
    def text_height(self) -> float:
        """The height of the box above its picture or bar."""
        return LINE_HEIGHT * (len(self.title) + len(self.lines)) + PADDING

    @property
    def height(self) -> float:
        """The height of the whole box."""
        if self.vertex.card.pictures:
            return self.text_height + PICTURE_SIDE
        return self.text_height + (BAR_HEIGHT if self.vertex.card.mix else 0)

    @property
    def top(self) -> float:
        """The box's upper side."""
        return self.middle - self.height / 2

    @property
    def edge_width(self) -> float:
        """The thickness of the edge that leads here, which grows with its traffic."""
        return 1.5 if self.vertex.traffic is None else round(1 + 5 * self.vertex.traffic, 1)

    @property
    def least_width(self) -> float:
        """The width that the box's text and picture need."""
        widths = [text_width(line, bold=True) for line in self.title] + [text_width(line) for line in self.lines]
        picture_width = PICTURE_SIDE if self.vertex.card.pictures else 0
        return max(max(widths, default=0) + 2 * PADDING, picture_width)

    @property
    def label_width(self) -> float:
        """The width of what is written along the edge that leads here."""
        return max(text_width(text, _LABEL_SIZE) for text in [*self.label, self.traffic])

    @property
    def outer_height(self) -> float:
        """The height that the box and its edge's label need, with a space to the next."""
        n_label_lines = max(len(self.label), 1 if self.traffic else 0)
        label_height = _LABEL_LINE_HEIGHT * n_label_lines + 3
        return max(self.height, 2 * label_height) + _SPACING

    @property
    def band_height(self) -> float:
        """The height that the whole subtree needs."""
        return max(self.outer_height, sum(child.band_height for child in self.children))


class TreeLayout:
    """The placed `vertices` of the tree under `root`, each before its children, and the drawing's size.

    Args:
        root: The tree.
        line_width: The pixels at which the boxes' text is wrapped.
    """

    def __init__(self, root: Vertex, line_width: float = _TEXT_WIDTHS[0]) -> None:
        self.vertices: list[PlacedVertex] = []
        placed_root = _wrap_texts(root, "", line_width, is_root=True)
        self._place_across([placed_root], left=1)
        _place_down(placed_root, top=0)
        self.height = placed_root.band_height
        self.width = max(placed.left + placed.width for placed in self.vertices) + 2
        for parent in self.vertices:
            start = f"M{parent.left + parent.width:.0f},{parent.middle:.0f}"
            for child in parent.children:
                child.edge = f"{start} h{_STUB_LENGTH} V{child.middle:.0f} H{child.left:.0f}"

    def _place_across(self, siblings: list[PlacedVertex], left: float) -> None:
        """Line up `siblings` at `left`, with one width for the forks among them and one for the leaves."""
        for placed in siblings:
            alike = [other for other in siblings if bool(other.children) == bool(placed.children)]
            placed.left = left
            placed.width = round(max(other.least_width for other in alike))
            self.vertices.append(placed)
            if placed.children:
                gap = _STUB_LENGTH + max(child.label_width for child in placed.children) + 11
                self._place_across(placed.children, round(left + placed.width + gap))


def layout_for_paper(root: Vertex) -> TreeLayout | None:
    """Lay a tree out so that it can be read on one sheet of A4, or return None if it is too large for that."""
    for line_width in _TEXT_WIDTHS:
        layout = TreeLayout(root, line_width)
        if LEAST_SCALE * layout.width <= _PAPER[0] and LEAST_SCALE * layout.height <= _PAPER[1]:
            return layout
    return None


def _wrap_texts(vertex: Vertex, label: str, line_width: float, is_root: bool = False) -> PlacedVertex:
    card = vertex.card
    return PlacedVertex(
        vertex,
        title=wrap(card.title, line_width, bold=True),
        lines=[part for line in card.drawn_lines or card.lines for part in wrap(line, line_width)],
        label=wrap(label, _LABEL_WIDTH, _LABEL_SIZE),
        traffic="" if is_root or vertex.traffic is None else cell_text(Share(vertex.traffic)),
        children=[_wrap_texts(child, child_label, line_width) for child_label, child in vertex.edges],
    )


def _place_down(placed: PlacedVertex, top: float) -> None:
    """Stack the children in the band that starts at `top`, and put their parent midway, as far as the band allows."""
    band_height = placed.band_height
    children = placed.children
    child_top = top + (band_height - sum(child.band_height for child in children)) / 2
    for child in children:
        _place_down(child, child_top)
        child_top += child.band_height
    midway = (children[0].middle + children[-1].middle) / 2 if children else top
    highest = top + placed.outer_height / 2
    lowest = top + band_height - placed.outer_height / 2
    placed.middle = round(min(max(midway, highest), lowest))
