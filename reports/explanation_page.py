"""An explanation as one HTML page that needs nothing else: the tree is SVG, and the pictures are inside it."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from treetune.models.explanation import Explanation, Mix, Picture
from treetune.reports import tree_layout
from treetune.reports.pages import PALETTE, render

_DRAWN_SIDE = 224
_HIGHLIGHT = (255, 200, 0)
_BY_RANK = ("#2c5a94", "#6f9bd1", "#b5cbe8")


@dataclass(frozen=True)
class _Segment:
    label: str
    start: float
    share: float
    colour: str


def as_html(explanation: Explanation) -> str:
    return render(
        "explanation.html",
        explanation=explanation,
        sizes=tree_layout,
        lay_out=tree_layout.TreeLayout,
        data_uri=_data_uri,
        segments=_segments,
        legend=_legend,
    )


def _segments(mix: Mix) -> Iterator[_Segment]:
    """Each class has a colour. If there are too many to tell apart, the largest few are shaded by rank."""
    has_colours, start = len(mix) <= len(PALETTE), 0.0
    ordered = mix if has_colours else sorted(mix, key=lambda pair: -pair[1])
    for (label, share), colour in zip(ordered, PALETTE if has_colours else _BY_RANK, strict=False):
        if share > 0:
            yield _Segment(label, start, share, colour)
        start += share


def _legend(explanation: Explanation) -> list[tuple[str, str]]:
    cards = [*explanation.steps, *(vertex.card for vertex in (explanation.root.walk() if explanation.root else ()))]
    mix = next((card.mix for card in cards if card.mix), ())
    return [(label, PALETTE[place]) for place, (label, _) in enumerate(mix)] if len(mix) <= len(PALETTE) else []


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
