"""The settings of a job that trains a model's architecture on new data."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError, listing
from treetune.inputs.monotone import Promise
from treetune.inputs.schema import ImageSchema, schema_to_json
from treetune.models.metrics import COST, METRICS
from treetune.models.registry import FAMILIES, family_of
from treetune.models.saved import SavedModel
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.job.blueprint import Blueprint, Part
from treetune.search.job.spec import SETTINGS, JobSpec, make_spec

_CHOOSE_VALIDATION = ("validation", "group", "time")


def refit_spec(model: NamedModel, settings: Mapping[str, Any], keep_structure: bool) -> JobSpec:
    """Check a refit's settings, and fill in the others as the model's own job had them.

    Args:
        model: What is to be trained anew.
        settings: The user's, of which those that are None are not given.
        keep_structure: Whether only the values of a readable tree or a scorecard are fitted.

    Raises:
        InputError: A setting is at fault, or is one of a search alone.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    reading = {field.name for field in fields(Dialect)}
    for name in given.keys() & SETTINGS.keys():
        if not (SETTINGS[name].for_refit or name in reading):
            raise InputError(f"{name} is a setting of a search. A refit takes that over from its model, so drop it.")
    saved = model.saved
    inherited = _inherited(saved)
    if given.keys() & _CHOOSE_VALIDATION:
        inherited = {name: value for name, value in inherited.items() if name not in _CHOOSE_VALIDATION}
    if given.keys() & {"metric", "cost_ratio"}:
        inherited |= {"metric": None, "cost_ratio": inherited["cost_ratio"] if given.get("metric") == COST else None}
    spec = make_spec({name: value for name, value in (inherited | given).items() if value != ""})
    return spec.model_copy(update={"blueprint": _blueprint(model, keep_structure)})


def _inherited(saved: SavedModel) -> dict[str, Any]:
    target = saved.schema.target
    provenance = saved.provenance or {}
    settings = {
        "task": target.task,
        "metric": provenance.get("metric")
        if provenance.get("metric") in METRICS
        else saved.decision.chosen_for or None,
        "cost_ratio": saved.decision.cost_ratio,
        "positive": None if target.positive is None else target.output_names[target.positive],
        **{name: provenance.get(name) for name in ("budget", "max_params", "group", "time", "weight")},
    }
    if isinstance(saved.schema, ImageSchema):
        _, height, width = saved.schema.shape
        return settings | {"image_size": height if height == width else None}
    promise = Promise.of(saved.schema, saved.problem)
    return settings | {"target": list(target.names), "monotone": promise.columns if promise else {}}


def _blueprint(model: NamedModel, keep_structure: bool) -> Blueprint:
    saved = model.saved
    first, *others = saved.members
    if keep_structure and (others or not family_of(first.family, first.config).can_keep_structure):
        picks = [f"JOB:{family.pick.name}" for family in FAMILIES.values() if family.pick and family.can_keep_structure]
        raise InputError(f"--keep-structure is for {listing(picks)}, and {model.name} is neither. Drop it.")
    parts: dict[str, Part] = {}
    for member, share in zip(saved.members, saved.shares, strict=True):
        part = Part(family=member.family, config=member.config, share=0.0, structure=member.structure)
        parts.setdefault(json.dumps([member.family, member.config]), part).share += share
    return Blueprint(
        model=model.name,
        parts=list(parts.values()),
        is_ensemble=bool(others),
        keeps_structure=keep_structure,
        data_schema=schema_to_json(saved.schema),
        backbones=saved.backbones,
    )
