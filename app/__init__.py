"""Architecture search for neural trees. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treetune.api import SearchResult, cancel, delete, load, promote, resume, rollback, run, status, submit
    from treetune.estimators import TreeSearchClassifier, TreeSearchRegressor
    from treetune.inputs.errors import InputError
    from treetune.search.errors import ClusterError, ReplayError, SearchFailedError

__all__ = [
    "ClusterError",
    "InputError",
    "ReplayError",
    "SearchFailedError",
    "SearchResult",
    "TreeSearchClassifier",
    "TreeSearchRegressor",
    "cancel",
    "delete",
    "load",
    "promote",
    "resume",
    "rollback",
    "run",
    "status",
    "submit",
]

_MODULES = {
    "InputError": "inputs.errors",
    **dict.fromkeys(["ClusterError", "ReplayError", "SearchFailedError"], "search.errors"),
    **dict.fromkeys(["TreeSearchClassifier", "TreeSearchRegressor"], "estimators"),
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
