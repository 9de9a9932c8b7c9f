"""An explanation for the terminal, and for programs."""

from collections.abc import Iterator
from typing import Any

from treetune.models.explanation import Card, Explanation, Share, Table, Vertex
from treetune.reports.cells import cell_text, is_numeric


def as_text(explanation: Explanation) -> str:
    blocks = [[explanation.title]]
    if explanation.steps:
        blocks.append([f"{number}. {_one_line(card)}" for number, card in enumerate(explanation.steps, start=1)])
    if explanation.rules:
        blocks.append(["Rules:", *explanation.rules])
    elif explanation.root is not None and not explanation.steps:
        blocks.append([_one_line(explanation.root.card), *_branches(explanation.root, "")])
    blocks += [list(explanation.notes), *map(_table_lines, explanation.tables)]
    # A line break in a user's label must not pass for a line of ours.
    texts = ["\n".join(line.replace("\n", "\\n") for line in block) for block in blocks if block]
    return "\n\n".join([*texts, *map(as_text, explanation.parts)])


def as_json(explanation: Explanation) -> dict[str, Any]:
    """Pictures are given by their boxes alone."""
    return {
        "title": explanation.title,
        "notes": explanation.notes,
        "tree": explanation.root and _vertex_json(explanation.root),
        "steps": [_card_json(card) for card in explanation.steps],
        "tables": [_table_json(table) for table in explanation.tables],
        "parts": [as_json(part) for part in explanation.parts],
        **({"rule_lines": explanation.rules} if explanation.rules else {}),
        **explanation.figures,
    }


def _one_line(card: Card) -> str:
    return (
        f"{card.title} ({'; '.join(card.lines)})" if card.lines and card.title else card.title or "; ".join(card.lines)
    )


def _branches(vertex: Vertex, indent: str) -> Iterator[str]:
    for place, (label, child) in enumerate(vertex.edges, start=1):
        corner, continuation = ("└─ ", "   ") if place == len(vertex.edges) else ("├─ ", "│  ")
        edge = " ".join(filter(None, [label, "" if child.traffic is None else f"[{cell_text(Share(child.traffic))}]"]))
        yield f"{indent}{corner}{f'{edge}: ' if edge else ''}{_one_line(child.card)}"
        yield from _branches(child, indent + continuation)


def _table_lines(table: Table) -> list[str]:
    columns = []
    for place, name in enumerate(table.header):
        cells = [row[place] for row in table.rows]
        texts = [name, *map(cell_text, cells)]
        pad = str.rjust if any(map(is_numeric, cells)) else str.ljust
        columns.append([pad(text, max(map(len, texts))) for text in texts])
    lines = [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]
    return [table.title, *lines, *([table.note] if table.note else [])]


def _table_json(table: Table) -> dict[str, Any]:
    rows = [[cell.value if isinstance(cell, Share) else cell for cell in row] for row in table.rows]
    return {"title": table.title, "header": table.header, "rows": rows, "note": table.note}


def _card_json(card: Card) -> dict[str, Any]:
    boxes = {picture.caption: picture.box for picture in card.pictures if picture.box}
    return {"title": card.title, "lines": card.lines, "boxes": boxes, **card.figures}


def _vertex_json(vertex: Vertex) -> dict[str, Any]:
    return {
        **_card_json(vertex.card),
        "traffic": vertex.traffic,
        "on_path": vertex.on_path,
        "edges": [{"label": label, "to": _vertex_json(to)} for label, to in vertex.edges],
    }
