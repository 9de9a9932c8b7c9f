"""The families. One listed here is searched, saved, loaded and put through the contract tests."""

from importlib import import_module
from typing import Any

from treetune.inputs.errors import unknown_name
from treetune.models.base.family import Family

_FOLDERS = ("treenet", "dndt", "ant", "prototree")
FAMILIES: dict[str, Family[Any]] = {name: import_module(f"treetune.models.{name}.family").FAMILY for name in _FOLDERS}


def get_family(name: str) -> Family[Any]:
    if name not in FAMILIES:
        raise unknown_name("family", name, sorted(FAMILIES))
    return FAMILIES[name]
