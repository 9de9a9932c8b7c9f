"""The families. One listed here is searched, saved, loaded and put through the contract tests."""

from typing import Any

from treetune.inputs.errors import unknown_name
from treetune.models.ant.family import ANTFamily
from treetune.models.dndt.family import DNDTFamily
from treetune.models.family import Family
from treetune.models.prototree.family import ProtoTreeFamily
from treetune.models.treenet.family import TreeNetFamily

_ALL: list[Family[Any]] = [TreeNetFamily(), DNDTFamily(), ANTFamily(), ProtoTreeFamily()]
FAMILIES = {family.name: family for family in _ALL}


def get_family(name: str) -> Family[Any]:
    if name not in FAMILIES:
        raise unknown_name("family", name, sorted(FAMILIES))
    return FAMILIES[name]
