"""An explanation for the terminal, and for programs."""

from collections.abc import Iterator
from typing import Any

from treetune.models.explanation import Card, Dossier, Explanation, Share, Table, Vertex
from treetune.reports.cells import cell_text, is_numeric


def as_text(explanation: Explanation) -> str:
    """Write an explanation as the text that `treetune explain` prints.

    Args:
        explanation: What `Predictor.explain` returned.

    Returns:
        Its title, steps, model, notes, dossier and tables, with a blank line between them. Pictures are left out.
    """
    steps = [line for number, card in enumerate(explanation.steps, start=1) for line in _step_lines(number, card)]
    blocks = [[explanation.title], steps, _model_lines(explanation), list(explanation.notes)]
    if explanation.dossier:
        blocks += _dossier_blocks(explanation.dossier, explanation.root)
    blocks += [table_lines(table) for table in explanation.tables]
    # A line break in a user's label must not pass for a line of ours.
    texts = ["\n".join(line.replace("\n", "\\n") for line in block) for block in blocks if block]
    return "\n\n".join([*texts, *map(as_text, explanation.parts)])


def as_json(explanation: Explanation) -> dict[str, Any]:
    """Turn an explanation into the object that `treetune explain --json` prints.

    Args:
        explanation: What `Predictor.explain` returned.

    Returns:
        A dictionary for `json.dumps`, with `title`, `notes`, `tree`, `steps`, `tables` and `parts`, with `rule_lines`
        if the model is its rules, with `key` if it is a field key, and with the figures of the model's family.
        Pictures are given by their boxes alone.
    """
    document: dict[str, Any] = {
        "title": explanation.title,
        "notes": explanation.notes,
        "tree": _vertex_json(explanation.root) if explanation.root else None,
        "steps": [_card_json(card) for card in explanation.steps],
        "tables": [_table_json(table) for table in explanation.tables],
        "parts": [as_json(part) for part in explanation.parts],
    }
    if explanation.rules:
        document["rule_lines"] = explanation.rules
    if explanation.key:
        document["key"] = [_card_json(lead) for lead in explanation.key]
    return {**document, **explanation.figures}


def _model_lines(explanation: Explanation) -> list[str]:
    """Write the rules, or else the tree, unless the steps already give one answer's way through it."""
    if explanation.rules:
        return ["Scorecard:" if explanation.sheet else "Rules:", *explanation.rules]
    if explanation.key:
        return [line for lead in explanation.key for line in _lead_lines(lead)]
    if explanation.root is None or explanation.steps:
        return []
    return [_one_line(explanation.root.card), *_branch_lines(explanation.root, indent="")]


def _dossier_blocks(dossier: Dossier, root: Vertex | None) -> list[list[str]]:
    """Write the dossier, and a tree's evidence. That of a card is too long for a terminal."""
    blocks = [[f"{heading}: {text}" for heading, text in dossier.facts], list(dossier.remarks)]
    blocks += map(table_lines, dossier.performance)
    vertices = list(root.walk()) if root else []
    checks = [(vertex.card.title, check) for vertex in vertices for check in vertex.checks]
    if checks:
        header = ("Leaf", "Held-out rows", "Of", "Observed", "95% interval", "Predicted")
        rows = [(title, check.rows, check.output, *check.cells()) for title, check in checks]
        blocks.append(table_lines(Table("The leaves on held-out rows", header, tuple(rows))))
    blocks.append(list(dossier.evidence))
    forks = tuple((vertex.recurrence, vertex.card.title) for vertex in vertices if vertex.recurrence)
    if forks:
        blocks.append(table_lines(Table("The splits across the folds", ("Recurrence", "Split"), forks)))
    return blocks


def _step_lines(number: int, card: Card) -> list[str]:
    """Write a step on one line or, if it is a key's lead with a number of its own, with a line for each part."""
    return _lead_lines(card) if card.shows_parts else [f"{number}. {_one_line(card)}"]


def _lead_lines(lead: Card) -> list[str]:
    return [lead.title, *(f"      {text}" for text in lead.lines)]


def _one_line(card: Card) -> str:
    details = "; ".join(card.lines)
    if card.title and card.lines:
        return f"{card.title} ({details})"
    return card.title or details


def _branch_lines(vertex: Vertex, indent: str) -> Iterator[str]:
    for number, (label, child) in enumerate(vertex.edges, start=1):
        is_last = number == len(vertex.edges)
        corner = "└─ " if is_last else "├─ "
        yield f"{indent}{corner}{_edge_text(label, child.traffic)}{_one_line(child.card)}"
        yield from _branch_lines(child, indent + ("   " if is_last else "│  "))


def _edge_text(label: str, traffic: float | None) -> str:
    words = [label] if label else []
    if traffic is not None:
        words.append(f"[{cell_text(Share(traffic))}]")
    return f"{' '.join(words)}: " if words else ""


def table_lines(table: Table) -> list[str]:
    """Write a table as its title, its aligned rows and its note."""
    columns = []
    for index, name in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        texts = [name, *map(cell_text, cells)]
        width = max(map(len, texts))
        pad = str.rjust if any(map(is_numeric, cells)) else str.ljust
        columns.append([pad(text, width) for text in texts])
    lines = [table.title]
    lines += [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]
    if table.note:
        lines.append(table.note)
    return lines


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
        **({"held_out": [check.as_json() for check in vertex.checks]} if vertex.checks else {}),
        "edges": [{"label": label, "to": _vertex_json(child)} for label, child in vertex.edges],
    }
