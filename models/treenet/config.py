"""TreeNet's settings."""

from dataclasses import dataclass
from typing import Literal

from treetune.models.settings.backbone import BackboneConfig
from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import EmbeddingConfig, SeededConfig

LossName = Literal["independent", "score_averaged", "probability_averaged", "mcl", "cmcl"]
Diversity = Literal["random_starts", "bagging", "both"]
SPECIALISING_LOSSES = ("mcl", "cmcl")
"""The losses under which only the `k` best heads learn from a row."""


@dataclass(frozen=True, kw_only=True)
class TreeNetConfig(EmbeddingConfig, BackboneConfig, SeededConfig):
    """The shape of a TreeNet, and how its heads are made to differ."""

    heads: int = 4
    depth: int = 3
    share_depth: int = 1
    """How many of the `depth` hidden layers all heads share. With 0 the heads are an ordinary ensemble."""
    width: int = 128
    activation: Literal["relu", "silu"] = "relu"
    """Of a table's layers."""
    dropout: float = 0.0
    loss: LossName = "independent"
    k: int = 1
    """Under MCL and CMCL, how many heads learn from each row."""
    beta: float = 0.75
    """Under CMCL, the weight of the other heads' divergence from the uniform distribution."""
    warm_up: float = 0.4
    """Under MCL and CMCL, the share of training that uses the independent loss."""
    start: Literal["warm_up", "trained"] = "warm_up"
    """`trained` anneals the independent ensemble fully in the warm-up, and specialises it at a lower rate."""
    diversity: Diversity = "random_starts"
    """Whether heads differ in their first weights, in their sample of the rows, or in both."""
    mirror_answers: bool = False
    """Whether a network that is trained from scratch answers by the mean of its scores for an image and its mirror."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "heads", "depth", "width", "k", "beta")
        require_within(self, 0, 64, "share_depth", "depth")
        require_within(self, 0, 0.95, "dropout", "warm_up")
