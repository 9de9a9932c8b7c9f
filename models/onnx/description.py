"""All that a consumer needs to know to feed a model's ONNX graph and to read its answer."""

from typing import Any

from treetune.inputs.columns import Column
from treetune.inputs.parsing.dates import SEVERAL_OFFSETS, UTC
from treetune.inputs.parsing.words import READ_CHARACTERS, UNSPACED_SCRIPTS
from treetune.inputs.schema import ImageSchema, Schema, TableSchema
from treetune.inputs.targets import Target
from treetune.models.saved import SavedModel

_SPLITTING_RULE = (
    "After the columns come the slots of each entry of `words`. Trim its cell, put it in Unicode's form NFC, take the "
    "first `read_characters` and fold their case. A word is a run of letters, marks and digits (the categories L, M "
    "and N, but not U+FE0F), or a single such character whose code point is in one of the inclusive ranges "
    "`unspaced`. List the words in their order, and then each two neighbours joined by a space. Drop repeats, and "
    "those that `vocabulary` lacks. The slots hold the indices in `vocabulary` of the first that are left, and then "
    "NaN. A missing cell has no words."
)


def describe(saved: SavedModel, input_name: str, takes_words: bool = False) -> dict[str, Any]:
    """Describe, as JSON, the graph's one input and its one output. Only a graph that takes words needs version 2."""
    decision = {} if saved.decision.is_likeliest else saved.decision.as_json(saved.schema.target)
    return {
        "format_version": 2 if takes_words else 1,
        "input": {"name": input_name, **_describe_input(saved.schema, takes_words)},
        "output": _describe_output(saved.schema.target) | decision,
    }


def _describe_input(schema: Schema, takes_words: bool) -> dict[str, Any]:
    if isinstance(schema, ImageSchema):
        channels, height, width = schema.shape
        return {"type": "uint8", "shape": ["batch", height, width, channels]}
    owners: dict[str, dict[str, Any]] = {
        column.code_column.name: {"codes_of": column.name} for column in schema.columns if column.codes
    }
    owners |= {
        column.features[0].name: {"length_of": column.name} for column in schema.columns if column.kind == "text"
    }
    for column in schema.columns:
        if column.kind == "date" and column.zone != UTC:
            owners |= {part.name: {"zone": column.zone or SEVERAL_OFFSETS} for part in column.features}
        if column.spelling.quantity and column.spelling.unit:
            owners[column.features[0].name] = {"unit": column.spelling.unit}
        if column.spelling.exponent:
            owners[column.features[0].name] = {"name": column.name, "divide": column.spelling.scale}
    columns = [_describe_column(column) | owners.get(column.name, {}) for column in schema.used]
    described = {"type": "float32", "shape": ["batch", len(columns)], "columns": columns}
    return described | _describe_words(schema) if takes_words else described


def _describe_words(schema: TableSchema) -> dict[str, Any]:
    """Describe the slots that follow the columns, and how a cell is split into words."""
    texts = [column for column in schema.columns if column.words]
    return {
        "shape": ["batch", len(schema.used) + sum(column.word_slots for column in texts)],
        "splitting": {"rule": _SPLITTING_RULE, "read_characters": READ_CHARACTERS, "unspaced": UNSPACED_SCRIPTS},
        "words": [{"column": column.name, "slots": column.word_slots, "vocabulary": column.words} for column in texts],
    }


def _describe_column(column: Column) -> dict[str, Any]:
    if column.kind == "category":
        return {"name": column.name, "kind": column.kind, "categories": column.levels}
    return {"name": column.name, "kind": column.kind, "subtract": column.origin}


def _describe_output(target: Target) -> dict[str, Any]:
    shape = ["batch", len(target.labels or target.names)]
    if target.labels:
        return {"name": "probabilities", "type": "float64", "shape": shape, "labels": target.labels}
    scales = {"multiply": target.scales} if target.scales else {}
    return {"name": "values", "type": "float64", "shape": shape, "targets": target.names, **scales}
