"""Architecture search for neural trees. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treetune.api import SearchResult, load, promote, run
    from treetune.inputs.errors import InputError
    from treetune.search.launch import SearchFailedError

__all__ = ["InputError", "SearchFailedError", "SearchResult", "load", "promote", "run"]

_MODULES = {"InputError": "inputs.errors", "SearchFailedError": "search.launch"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
