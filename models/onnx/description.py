"""All that a consumer needs to know to feed a model's ONNX graph and to read its answer."""

from typing import Any

from treetune.inputs.columns import Column
from treetune.inputs.schema import ImageSchema, Schema
from treetune.inputs.targets import Target
from treetune.models.saved import SavedModel


def describe(saved: SavedModel, input_name: str) -> dict[str, Any]:
    """Describe, as JSON, the graph's one input and its one output."""
    return {
        "format_version": 1,
        "input": {"name": input_name, **_describe_input(saved.schema)},
        "output": _describe_output(saved.schema.target),
    }


def _describe_input(schema: Schema) -> dict[str, Any]:
    if isinstance(schema, ImageSchema):
        channels, height, width = schema.shape
        return {"type": "uint8", "shape": ["batch", height, width, channels]}
    owners = {column.code_column.name: {"codes_of": column.name} for column in schema.columns if column.codes}
    columns = [_describe_column(column) | owners.get(column.name, {}) for column in schema.used]
    return {"type": "float32", "shape": ["batch", len(columns)], "columns": columns}


def _describe_column(column: Column) -> dict[str, Any]:
    if column.kind == "category":
        return {"name": column.name, "kind": column.kind, "categories": column.levels}
    return {"name": column.name, "kind": column.kind, "subtract": column.origin}


def _describe_output(target: Target) -> dict[str, Any]:
    shape = ["batch", len(target.labels or target.names)]
    if target.labels:
        return {"name": "probabilities", "type": "float64", "shape": shape, "labels": target.labels}
    return {"name": "values", "type": "float64", "shape": shape, "targets": target.names}
