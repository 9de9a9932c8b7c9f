"""ProtoTree's settings. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from treetune.models.settings.backbone import BackboneConfig
from treetune.models.settings.checks import require_positive, require_within

Routing = Literal["cosine", "distance"]

MAX_DEPTH = 11
_MAX_SMOOTHING = 31


@dataclass(frozen=True, kw_only=True)
class ProtoTreeConfig(BackboneConfig):
    """The settings of a ProtoTree and of its backbone."""

    depth: int = 5
    """The tree's greatest height."""
    prototypes: int = 2**MAX_DEPTH
    """The most that are kept. Pruning meets this cap."""
    width: int = 128
    """Of a prototype."""
    hidden: int = 0
    """The channels of a 1 x 1 layer with ReLU before the prototypes' own, or 0 for none."""
    routing: Routing = "cosine"
    anchor_at: float = 0.25
    """The share of training after which prototypes are tied to real patches. With 1 they are projected at the end."""
    dropout: float = 0.0
    smoothing: int = 0
    """With cosine routing, a patch is the mean of a square of this many cells a side. 0 suits it to the backbone."""
    batch_size: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "prototypes", "width", "anchor_at")
        require_within(self, 1, MAX_DEPTH, "depth")
        require_within(self, 0, _MAX_SMOOTHING, "smoothing")
        require_within(self, 0, 4096, "hidden")
        require_within(self, 0, 1, "anchor_at")
        require_within(self, 0, 0.9, "dropout")

    @property
    def trains_anchored(self) -> bool:
        """Whether training goes on after the prototypes are tied to real patches."""
        return self.anchor_at < 1

    @property
    def free_epochs(self) -> int:
        """The epochs before they are tied."""
        return max(1, round(self.epochs * self.anchor_at))

    @property
    def weighs_evidence(self) -> bool:
        """Whether a patch is embedded by the classes that it is evidence for.

        Only a pretrained network's features say enough about the classes before any training.
        """
        return self.routing == "cosine" and self.frozen is not None
