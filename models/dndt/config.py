"""DNDT's settings. Imports no torch."""

import math
from dataclasses import dataclass, field
from typing import Literal

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class DNDTConfig(TrainingConfig):
    """The settings of one DNDT, or of a forest of them."""

    learning_rate: float = 0.03
    mode: Literal["tree", "vote", "joint"] = "joint"
    """One tree, the paper's forest of trees that vote, or a forest whose scores are summed."""
    cuts: dict[str, int] = field(default_factory=dict)
    """For one tree: each column's number of cut points. A column with none is not read."""
    trees: int = 128
    columns_per_tree: int = 4
    forest_cuts: int = 1
    """For a forest: the cut points of each column that a tree reads."""
    temperature: float = 0.1
    anneal: float = 1.0
    """The final temperature as a share of the first."""
    gumbel: bool = False
    """Train with straight-through Gumbel-softmax, and serve the hard tree."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "trees", "columns_per_tree", "forest_cuts", "temperature", "anneal")
        require_within(self, 0, 1, "anneal")
        if any(n < 0 for n in self.cuts.values()):
            raise InputError(f"cuts must not be negative, as {min(self.cuts.values())} is.")

    @property
    def n_trees(self) -> int:
        """The number of trees that are built. One tree ignores `trees`."""
        return 1 if self.mode == "tree" else self.trees

    def tree_cuts(self, problem: Problem) -> list[int]:
        """List the number of cut points on each input of a tree."""
        if self.mode == "tree":
            return [self.cuts.get(feature.name, 0) for feature in problem.features]
        return [self.forest_cuts] * min(self.columns_per_tree, len(problem.features))

    def n_leaves(self, problem: Problem) -> int:
        """Count the leaves of all trees together. Each has Π (n_d + 1)."""
        return self.n_trees * math.prod(n + 1 for n in self.tree_cuts(problem))
