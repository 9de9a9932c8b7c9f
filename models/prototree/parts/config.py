"""The settings of a tree of parts. Imports no torch."""

from dataclasses import dataclass, field
from typing import Literal

from treetune.models.settings.backbone import DEFAULT_PRETRAINED, BackboneConfig
from treetune.models.settings.checks import require_positive, require_within

Linkage = Literal["ward", "average"]
MOST_FORK_PROTOTYPES = 5
LARGEST_PART = 0.25


@dataclass(frozen=True, kw_only=True)
class PartsConfig(BackboneConfig):
    """The settings of the readable ProtoTree. It takes no gradient steps, so those of the training loop are idle."""

    parts: bool = field(default=True, init=False)
    backbone: str = DEFAULT_PRETRAINED
    prototypes: int = 10_000
    """The most in the whole tree, though each fork keeps at least one."""
    fork_prototypes: int = MOST_FORK_PROTOTYPES
    """The most that one fork weighs."""
    part_size: float = 0.2
    """The most that a prototype spans, as a share of the photo's side. It is at least one cell of the backbone's."""
    foreground: float = 0.45
    """The share of the photos that their objects are taken to cover. Prototypes come from there."""
    candidates: int = 4_000
    """How many patches are tried."""
    penalty: float = 0.7
    """On the squares of a fork's weights."""
    linkage: Linkage = "ward"
    """How look-alike classes are joined into the tree."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "prototypes", "part_size", "foreground", "candidates", "penalty")
        require_within(self, 1, MOST_FORK_PROTOTYPES, "fork_prototypes")
        require_within(self, 0, LARGEST_PART, "part_size")
        require_within(self, 0, 1, "foreground")
