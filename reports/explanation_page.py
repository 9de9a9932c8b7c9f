"""An explanation as one HTML page that needs nothing else: the tree is SVG, and the pictures are inside it."""

import base64
import io
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from treetune.models.explanation import Card, Explanation, Picture, Vertex

_PICTURE = 104
_GAP = 76
_LINE = 16
_CHARACTER = 7.5
_MARGIN = 12
_DRAWN_SIDE = 224
_HIGHLIGHT = (255, 200, 0)


@dataclass(frozen=True)
class _Placed:
    card: Card
    left: float
    middle: float
    width: float
    height: float


@dataclass
class _Layout:
    """From left to right, with the leaves stacked and each parent level with the middle of its children."""

    cards: list[_Placed] = field(default_factory=list)
    edges: list[tuple[str, _Placed, _Placed]] = field(default_factory=list)
    height: float = _MARGIN

    @property
    def width(self) -> float:
        return max(placed.left + placed.width for placed in self.cards) + _MARGIN

    def place(self, vertex: Vertex, left: float = _MARGIN) -> _Placed:
        card, top = vertex.card, self.height
        texts = [card.title, *card.lines]
        width = _PICTURE if card.pictures else _CHARACTER * max(map(len, texts)) + _LINE
        height = _PICTURE + _LINE + 4 if card.pictures else _LINE * len(texts) + 10
        room = height + _MARGIN
        if all(not child.edges for _, child in vertex.edges):
            needed = sum(_LINE * (1 + len(child.card.lines)) + 10 + _MARGIN for _, child in vertex.edges)
            self.height += max(room - needed, 0) / 2 if vertex.edges else 0
        children = [(label, self.place(child, left + width + _GAP)) for label, child in vertex.edges]
        self.height = max(self.height, top + room)
        middle = (children[0][1].middle + children[-1][1].middle) / 2 if children else top + height / 2
        middle = min(max(middle, top + height / 2), self.height - _MARGIN - height / 2)
        placed = _Placed(card, left, middle, width, height)
        self.cards.append(placed)
        self.edges += [(label, placed, child) for label, child in children]
        return placed


def as_html(explanation: Explanation) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["data_uri"] = _data_uri
    layout = _Layout()
    if explanation.root is not None:
        layout.place(explanation.root)
    template = environment.from_string((files(__package__) / "explanation.html").read_text(encoding="utf-8"))
    return template.render(explanation=explanation, layout=layout, picture_side=_PICTURE, line=_LINE)


def _data_uri(picture: Picture) -> str:
    """With its box outlined, and what lies outside the box faded."""
    height, width, _ = picture.image.shape
    scale = max(1, _DRAWN_SIDE // max(height, width))
    pixels = np.broadcast_to(picture.image, (height, width, 3)).repeat(scale, axis=0).repeat(scale, axis=1)
    image = Image.fromarray(pixels)
    if picture.box is not None:
        top, left, bottom, right = (scale * edge for edge in picture.box)
        inside = image.crop((left, top, right, bottom))
        image = Image.blend(image, Image.new("RGB", image.size, "white"), 0.35)
        image.paste(inside, (left, top))
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), outline=_HIGHLIGHT, width=3)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
