"""One row's columns, ranked by their effect on its answer."""

from dataclasses import replace
from typing import Any

from treetune.inputs.profiles.references import N_REFERENCES
from treetune.inputs.profiles.unfamiliar import first_features
from treetune.inputs.schema import TableSchema
from treetune.inputs.targets import Target
from treetune.models.base.explainer import cell_in_row, effect_text, output_words
from treetune.models.base.notation import quoted
from treetune.models.explain.subject import Reasons
from treetune.models.explanation import Cell, Explanation, Figure, Table, counted, short_number

_LISTED_REASONS = 12
_METHODS = {
    "points": "They are the card's own points. A pair's are split between its two columns.",
    "path": "They are exact: what each turn of the path changes, and each term of the leaf.",
    "shapley": f"They are Shapley values, against {N_REFERENCES} made-up rows that stand for the training data.",
}
_WITHOUT_A_PROFILE = "They are Shapley values, against a row in which every cell is missing."


def with_reasons(explanation: Explanation, schema: TableSchema, reasons: Reasons) -> Explanation:
    """Put a table of reasons for each followed output before the explanation's other tables."""
    documents = [_document(schema, reasons, followed) for followed in range(len(reasons.outputs))]
    pairs = zip(reasons.outputs, documents, strict=True)
    tables = [_table(schema.target, output, document, reasons.has_profile) for output, document in pairs]
    figures = {**explanation.figures, "reasons": documents}
    return replace(explanation, tables=(*tables, *explanation.tables), figures=figures)


def _document(schema: TableSchema, reasons: Reasons, followed: int) -> dict[str, Any]:
    effects = reasons.effects
    by_column = effects.by_column[0, followed].tolist()
    places = first_features(schema)
    inputs = schema.inputs
    used = schema.used
    row = reasons.x.tolist()

    def value(number: int) -> str:
        has_one_cell = inputs[number].kind in ("number", "category")
        return cell_in_row(used, row, places[number]) if has_one_cell else reasons.cells[number]

    return {
        "output": schema.target.output_names[reasons.outputs[followed]],
        "method": effects.method,
        "base": float(effects.base[0, followed]),
        "leaf": None if effects.leaves is None else int(effects.leaves[0]),
        "columns": [
            {"column": inputs[number].name, "value": value(number), "effect": by_column[number]}
            for number in effects.ranking()[0, followed].tolist()
            if by_column[number]
        ],
    }


def _table(target: Target, output: int, document: dict[str, Any], has_profile: bool) -> Table:
    is_points = document["method"] == "points" and bool(target.labels)

    def change(effect: float) -> Figure:
        return Figure(f"{effect:+.2f}") if is_points else effect_text(target, effect)

    def level(value: float) -> str:
        return f"{value:.2f}" if is_points else f"{value:.1%}" if target.labels else short_number(value)

    listed = document["columns"][:_LISTED_REASONS]
    others = document["columns"][_LISTED_REASONS:]
    rows: list[tuple[Cell, ...]] = [(each["column"], each["value"], change(each["effect"])) for each in listed]
    if others:
        rows.append((counted(len(others), "other column"), "", change(sum(each["effect"] for each in others))))
    total = document["base"] + sum(each["effect"] for each in document["columns"])
    method = _METHODS[document["method"]] if has_profile or document["method"] != "shapley" else _WITHOUT_A_PROFILE
    note = f"From a base of {level(document['base'])}, the effects add up to {level(total)}. {method}"
    subject = f"the points of {quoted(document['output'])}" if is_points else output_words(target, output)
    return Table(f"Reasons: each column's effect on {subject}", ("Column", "Value", "Effect"), tuple(rows), note)
