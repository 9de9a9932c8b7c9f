"""The neural trees as plain `nn.Module`s, their one training loop, and the saved `Predictor`.

Names load on first use, so that the coordinator can read a family's search space without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treetune.models.ant.tree import ANT
    from treetune.models.dndt.binning import SoftBinning
    from treetune.models.dndt.trees import DNDT
    from treetune.models.predictor import Predictor
    from treetune.models.prototree.tree import ProtoTree
    from treetune.models.treenet.network import TreeNet

__all__ = ["ANT", "DNDT", "Predictor", "ProtoTree", "SoftBinning", "TreeNet"]

_MODULES = {
    "ANT": "ant.tree",
    "DNDT": "dndt.trees",
    "Predictor": "predictor",
    "ProtoTree": "prototree.tree",
    "SoftBinning": "dndt.binning",
    "TreeNet": "treenet.network",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
