"""Architecture search for neural trees. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treetune.api import SearchResult, cancel, delete, export, load, promote, resume, rollback, run, status, submit
    from treetune.estimators import TreeSearchClassifier, TreeSearchRegressor
    from treetune.inputs.dialect import Dialect
    from treetune.inputs.errors import InputError
    from treetune.inputs.tables import TableFile
    from treetune.search.errors import ClusterError, ExportError, ReplayError, SearchFailedError

__all__ = [
    "ClusterError",
    "Dialect",
    "ExportError",
    "InputError",
    "ReplayError",
    "SearchFailedError",
    "SearchResult",
    "TableFile",
    "TreeSearchClassifier",
    "TreeSearchRegressor",
    "cancel",
    "delete",
    "export",
    "load",
    "promote",
    "resume",
    "rollback",
    "run",
    "status",
    "submit",
]

_MODULES = {
    "Dialect": "inputs.dialect",
    "InputError": "inputs.errors",
    "TableFile": "inputs.tables",
    "ClusterError": "search.errors",
    "ExportError": "search.errors",
    "ReplayError": "search.errors",
    "SearchFailedError": "search.errors",
    "TreeSearchClassifier": "estimators",
    "TreeSearchRegressor": "estimators",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
