"""An explanation as one HTML page that needs nothing else: the tree is SVG, and the pictures are inside it."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from treetune.models.explanation import Explanation, Mix, Picture
from treetune.models.report import PALETTE, Legend
from treetune.reports import tree_layout
from treetune.reports.pages import render
from treetune.reports.signing.heat_maps import bin_headings, heat_map
from treetune.reports.signing.outline import Outline
from treetune.reports.signing.shape_plots import ShapePlot

_DRAWN_SIDE = 224
_CLOSE_UP_BOXES = 2.6  # the side of a close-up
_LEAST_CLOSE_UP = 0.4  # of the image's side
_HIGHLIGHT = (255, 200, 0)
_SHADES_BY_RANK = ("#2c5a94", "#6f9bd1", "#b5cbe8")


@dataclass(frozen=True)
class _Segment:
    """One class's part of a bar. `start` and `share` are shares of the bar's width."""

    label: str
    start: float
    share: float
    colour: str


def as_html(explanation: Explanation) -> str:
    """Draw an explanation as one HTML page, which has no script and needs no other file.

    Args:
        explanation: What `Predictor.explain` returned.

    Returns:
        The page's text, to be saved as UTF-8.
    """
    return render(
        "explanation.html",
        explanation=explanation,
        sizes=tree_layout,
        lay_out=tree_layout.TreeLayout,
        lay_out_for_paper=tree_layout.layout_for_paper,
        outline_of=Outline,
        bin_headings=bin_headings,
        heat_map=heat_map,
        shape_plot=ShapePlot,
        data_uri=_data_uri,
        segments=_segments,
        legend=_legend,
    )


def _segments(mix: Mix) -> Iterator[_Segment]:
    """Cut a bar into its classes. If there are too many to tell apart by colour, the largest few are shaded by rank."""
    colours: Sequence[str] = PALETTE
    if len(mix) > len(PALETTE):
        mix = tuple(sorted(mix, key=lambda pair: -pair[1]))
        colours = _SHADES_BY_RANK
    start = 0.0
    for (label, share), colour in zip(mix, colours, strict=False):
        if share > 0:
            yield _Segment(label, start, share, colour)
        start += share


def _legend(explanation: Explanation) -> Legend:
    """List the classes with their colours, if the bars give each its own."""
    cards = list(explanation.steps)
    if explanation.root:
        cards += [vertex.card for vertex in explanation.root.walk()]
    mix = next((card.mix for card in cards if card.mix), ())
    if len(mix) > len(PALETTE):
        return []
    return [(label, colour) for (label, _), colour in zip(mix, PALETTE, strict=False)]


def _close_up(picture: Picture) -> Picture:
    """Cut out a square around the box, moved to lie inside the image."""
    assert picture.box is not None
    top, left, bottom, right = picture.box
    height, width, _ = picture.image.shape
    side = round(max(_CLOSE_UP_BOXES * max(bottom - top, right - left), _LEAST_CLOSE_UP * min(height, width)))
    side = min(side, height, width)
    above = min(max((top + bottom - side) // 2, 0), height - side)
    before = min(max((left + right - side) // 2, 0), width - side)
    box = top - above, left - before, bottom - above, right - before
    return Picture(picture.caption, picture.image[above : above + side, before : before + side], box)


def _data_uri(picture: Picture) -> str:
    """Enlarge a picture and write it as a JPEG, with its box outlined and what lies outside the box faded."""
    picture = _close_up(picture) if picture.is_close_up else picture
    height, width, _ = picture.image.shape
    scale = max(1, _DRAWN_SIDE // max(height, width))
    pixels = np.broadcast_to(picture.image, (height, width, 3)).repeat(scale, axis=0).repeat(scale, axis=1)
    image = Image.fromarray(pixels)
    if picture.box is not None:
        top, left, bottom, right = (scale * edge for edge in picture.box)
        inside = image.crop((left, top, right, bottom))
        image = Image.blend(image, Image.new("RGB", image.size, "white"), 0.3)
        image.paste(inside, (left, top))
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), outline=_HIGHLIGHT, width=3)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
