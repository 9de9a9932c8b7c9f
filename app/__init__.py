"""Architecture search for neural trees. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treetune.api import (
        cancel,
        delete,
        evaluate,
        export,
        load,
        predict_on_cluster,
        promote,
        refit,
        resume,
        rollback,
        run,
        status,
        submit,
    )
    from treetune.estimators import TreeSearchClassifier, TreeSearchRegressor
    from treetune.inputs.dialect import Dialect
    from treetune.inputs.errors import InputError
    from treetune.inputs.profiles.unfamiliar import UnfamiliarValuesWarning
    from treetune.inputs.tables import TableFile
    from treetune.result import SearchResult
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
    "UnfamiliarValuesWarning",
    "cancel",
    "delete",
    "evaluate",
    "export",
    "load",
    "predict_on_cluster",
    "promote",
    "refit",
    "resume",
    "rollback",
    "run",
    "status",
    "submit",
]

_MODULES = {
    "Dialect": "inputs.dialect",
    "InputError": "inputs.errors",
    "UnfamiliarValuesWarning": "inputs.profiles.unfamiliar",
    "SearchResult": "result",
    "TableFile": "inputs.tables",
    "ClusterError": "search.errors",
    "ExportError": "search.errors",
    "ReplayError": "search.errors",
    "SearchFailedError": "search.errors",
    "TreeSearchClassifier": "estimators",
    "TreeSearchRegressor": "estimators",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
