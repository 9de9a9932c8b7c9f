"""The digest by which the registry knows a model again. It must never change for a model that is stored."""

import dataclasses
import hashlib
import json
from typing import Any

from treetune.models.saved import SavedModel

# The fields of a schema's classes in model format 1. A later field counts only where it is not at its default.
_FIRST_FIELDS = {
    "TableSchema": ("columns", "target", "missing", "header", "had_header"),
    "ImageSchema": ("shape", "target"),
    "Column": ("name", "kind", "levels", "origin", "spelling", "date_order", "date_parts"),
    "Spelling": ("decimal", "unit", "is_fraction"),
    "Target": ("names", "labels", "spellings"),
}


def model_digest(saved: SavedModel) -> str:
    """Return the SHA-256 of all that decides a model's answers: its schema, shares, configs, weights and decision."""
    digest = hashlib.sha256(json.dumps([_spelled(saved.schema), saved.shares]).encode())
    for member in saved.members:
        digest.update(json.dumps([member.config, member.structure]).encode() + member.weights)
    if not saved.decision.is_likeliest:
        digest.update(json.dumps([saved.decision.threshold, saved.decision.class_weights]).encode())
    return digest.hexdigest()


def _spelled(value: Any) -> str:
    """Spell a part of a schema as its `repr` does, but without the later fields that are at their defaults."""
    if isinstance(value, tuple):
        items = ", ".join(map(_spelled, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if not dataclasses.is_dataclass(value):
        return repr(value)
    name = type(value).__name__
    fields = [
        f"{field.name}={_spelled(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if field.name in _FIRST_FIELDS.get(name, ()) or getattr(value, field.name) != field.default
    ]
    return f"{name}({', '.join(fields)})"
