"""ANT's settings. Imports no torch."""

from dataclasses import dataclass, replace
from typing import Literal

from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import EmbeddingConfig, ImageConfig, TrainingConfig

Router = Literal["linear", "mlp", "gap", "conv", "conv_mlp", "double_conv", "none"]
Transformer = Literal["dense", "tanh", "residual", "conv", "double_conv", "bottleneck", "none"]
Solver = Literal["linear", "mlp", "gap"]
NEED_IMAGES = ("gap", "conv", "conv_mlp", "double_conv", "bottleneck")
"""The kinds of module that take a feature map."""
SOLVER_WIDTH = 128
_WIDTH_FACTORS = (1, 0.5, 2, 0.25, 4)


@dataclass(frozen=True, kw_only=True)
class ANTConfig(EmbeddingConfig, ImageConfig):
    """The settings of an ANT's modules and of its growth. `epochs` are those of refinement."""

    linear: bool = False
    """Only the root's solver, with no transformer and no growth: a linear model or, on bins, an additive one."""
    router: Router = "linear"
    transformer: Transformer = "residual"
    solver: Solver = "linear"
    width: int = 128
    router_share: float = 1.0
    """A router's width as a share of `width`."""
    kernel: int = 3
    pool_every: int = 1
    """The first transformer on a path pools, and then every so many; with 0 none does."""
    batch_norm: bool = False
    dropout: float = 0.0
    gaussian: bool = False
    """Train a regression as a mixture of Gaussians, which asks each leaf to be right alone."""

    root_depth: int = 1
    """Transformers on the root's edge before growth starts."""
    max_levels: int = 10
    """The most splits and deepenings along one path."""
    min_gain: float = 0.005
    """The share of the validation loss that a candidate must save. Below 0, it forces growth."""
    inherit: bool = True
    """Start a candidate's solvers from the leaf's own where their input is the same. The paper does not."""
    split_by_classes: bool = False
    """Grow by teaching a router to part groups of confused classes, with a new transformer for each group."""
    widening: int = 1
    """Each transformer on a path is this many times as wide as the last, up to four times the first."""
    growth_epochs: int = 10
    growth_rows: int = 20_000
    """Growth trains on a sample of this many rows; refinement on all."""
    growth_share: float = 0.4
    """Of the trial's time. What growth leaves unused goes to refinement."""
    patience: int = 5
    augment_growth: bool = False
    """Augment in growth too, as the paper does. The frozen tree's outputs can then not be cached."""
    cache_mb: int = 1024
    """For those outputs. Beyond it they are computed again for each batch."""

    candidate_seeds: int = 1
    candidate_widths: int = 1
    """Each candidate is tried at this many of `width` times 1, 1/2, 2, 1/4 and 4."""
    frontier: Literal["leaf", "level"] = "leaf"
    """`level` trains the candidates of all open leaves at once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "width", "root_depth", "growth_epochs", "growth_rows", "patience")
        require_positive(self, "router_share", "kernel", "candidate_seeds")
        require_within(self, 1, len(_WIDTH_FACTORS), "candidate_widths")
        require_within(self, 0, 10**6, "pool_every", "cache_mb")
        require_within(self, 1, 2, "widening")
        require_within(self, 0, 0.9, "dropout")
        require_within(self, -1, 0.9, "min_gain")
        require_within(self, 0.05, 0.9, "growth_share")
        require_within(self, 0, 30, "max_levels", "root_depth")

    def pools(self, n_before: int) -> bool:
        """Say whether a transformer pools, given how many come before it on its path."""
        return self.pool_every > 0 and n_before % self.pool_every == 0

    def widened(self, width: int, n_before: int) -> int:
        """Return the width of a transformer that has `n_before` others before it on its path."""
        return width * int(self.widening ** min(n_before, 2))

    @property
    def root_widths(self) -> list[int]:
        """The width of each transformer that the root starts with."""
        return [
            self.widened(self.width, place) for place in range(0 if self.transformer == "none" else self.root_depth)
        ]

    @property
    def widths(self) -> list[int]:
        """The distinct widths at which each candidate is tried."""
        factors = _WIDTH_FACTORS[: self.candidate_widths]
        return list(dict.fromkeys(max(1, round(self.width * factor)) for factor in factors))

    @property
    def growth_training(self) -> TrainingConfig:
        """The settings by which the root and each candidate train. The paper's step decay is for refinement alone."""
        decay = "constant" if self.decay == "step" else self.decay
        return replace(self, epochs=self.growth_epochs, decay=decay)
