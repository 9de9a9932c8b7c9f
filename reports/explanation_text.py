"""An explanation for the terminal, and for programs."""

from collections.abc import Iterator
from typing import Any

from treetune.models.explanation import Card, Explanation, Vertex


def as_text(explanation: Explanation) -> str:
    lines = [explanation.title, ""]
    if explanation.root is not None:
        lines += [_one_line(explanation.root.card), *_branches(explanation.root, "")]
    lines += [f"{number}. {_one_line(card)}" for number, card in enumerate(explanation.steps, start=1)]
    return "\n".join([*lines, "", *explanation.notes])


def as_json(explanation: Explanation) -> dict[str, Any]:
    """Pictures are given by their boxes alone."""
    return {
        "title": explanation.title,
        "notes": explanation.notes,
        "tree": explanation.root and _vertex_json(explanation.root),
        "steps": [_card_json(card) for card in explanation.steps],
    }


def _one_line(card: Card) -> str:
    return f"{card.title} ({'; '.join(card.lines)})" if card.lines else card.title


def _branches(vertex: Vertex, indent: str) -> Iterator[str]:
    for place, (label, child) in enumerate(vertex.edges, start=1):
        corner, continuation = ("└─ ", "   ") if place == len(vertex.edges) else ("├─ ", "│  ")
        yield f"{indent}{corner}{f'{label}: ' if label else ''}{_one_line(child.card)}"
        yield from _branches(child, indent + continuation)


def _card_json(card: Card) -> dict[str, Any]:
    boxes = {picture.caption: picture.box for picture in card.pictures if picture.box}
    return {"title": card.title, "lines": card.lines, "boxes": boxes, **dict(card.figures)}


def _vertex_json(vertex: Vertex) -> dict[str, Any]:
    return {
        **_card_json(vertex.card),
        "edges": [{"label": label, "to": _vertex_json(to)} for label, to in vertex.edges],
    }
