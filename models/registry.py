"""The families. One listed here is searched, saved, loaded and put through the contract tests."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from treetune.inputs.errors import unknown_name
from treetune.models.base.family import Family, FamilyPick

_FOLDERS = (
    "treenet",
    "dndt",
    "ant",
    "prototree",
    "readable",
    "scorecard",
    "prototree.parts",
)
_FAMILIES: list[Family[Any]] = [import_module(f"treetune.models.{folder}.family").FAMILY for folder in _FOLDERS]
FAMILIES = {family.name: family for family in _FAMILIES}


def public_families() -> dict[str, Family[Any]]:
    """Return the families that users name, which leaves out those that are a form of another."""
    return {name: family for name, family in FAMILIES.items() if family.parent is None}


def get_family(public_name: str) -> Family[Any]:
    """Return the family that users call `public_name`, or raise an `InputError` with the nearest name."""
    known = public_families()
    if public_name not in known:
        raise unknown_name("family", public_name, sorted(known))
    return known[public_name]


def forms_of(public_name: str) -> list[Family[Any]]:
    """List all families that go by `public_name`: the one of that name, and those whose parent it is."""
    return [family for family in FAMILIES.values() if family.public_name == public_name]


def family_of(public_name: str, config: Mapping[str, Any]) -> Family[Any]:
    """Return the family of a stored trial or model, given the name and the config that were stored with it."""
    for family in forms_of(public_name):
        if family.parent and config.get(family.name):
            return family
    return get_family(public_name)


def family_picks() -> dict[str, FamilyPick]:
    """Return the picks that families declare, by name. Where two declare one, for unlike inputs, it is the first's."""
    picks: dict[str, FamilyPick] = {}
    for family in FAMILIES.values():
        if family.pick:
            picks.setdefault(family.pick.name, family.pick)
    return picks


def family_for_pick(name: str, input_kind: str) -> Family[Any]:
    """Return the family that yields the pick `name` for this kind of input or, failing that, for another."""
    declaring = [family for family in FAMILIES.values() if family.pick and family.pick.name == name]
    return next((family for family in declaring if input_kind in family.input_kinds), declaring[0])
