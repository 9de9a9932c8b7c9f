"""ANT's settings."""

from dataclasses import dataclass, replace
from typing import Literal

from treetune.models.config import EmbeddingConfig, TrainingConfig, require_positive, require_within


@dataclass(frozen=True, kw_only=True)
class ANTConfig(EmbeddingConfig):
    """`epochs` are those of refinement."""

    router: Literal["linear", "mlp", "none"] = "linear"
    transformer: Literal["dense", "tanh", "residual", "none"] = "residual"
    solver: Literal["linear", "mlp"] = "linear"
    width: int = 128
    dropout: float = 0.0
    gaussian: bool = False
    """Train a regression as a mixture of Gaussians, which asks each leaf to be right alone."""

    root_depth: int = 1
    """Transformers on the root's edge before growth starts."""
    max_levels: int = 10
    """The most splits and deepenings along one path."""
    min_gain: float = 0.005
    """The share of the validation loss that a candidate must save."""
    inherit: bool = True
    """Start a candidate's solvers from the leaf's own where their input is the same. The paper does not."""
    growth_epochs: int = 10
    growth_rows: int = 20_000
    """Growth trains on a sample of this many rows; refinement on all."""
    growth_share: float = 0.4
    """Of the trial's time. What growth leaves unused goes to refinement."""
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "width", "root_depth", "growth_epochs", "growth_rows", "patience")
        require_within(self, 0, 0.9, "dropout", "min_gain")
        require_within(self, 0.05, 0.9, "growth_share")
        require_within(self, 0, 30, "max_levels", "root_depth")

    @property
    def growth_training(self) -> TrainingConfig:
        return replace(self, epochs=self.growth_epochs, decay="constant" if self.decay == "step" else self.decay)
