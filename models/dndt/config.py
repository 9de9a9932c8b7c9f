"""DNDT's settings. Imports no torch."""

import math
from dataclasses import dataclass, field
from typing import Literal

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import DerivingConfig, SeededConfig

_DEEPEST = 12


@dataclass(frozen=True, kw_only=True)
class DNDTConfig(DerivingConfig, SeededConfig):
    """The settings of one DNDT, or of a forest of them."""

    learning_rate: float = 0.03
    mode: Literal["tree", "vote", "joint", "grown"] = "joint"
    """One tree, the paper's forest of trees that vote, a forest whose scores are summed, or one grown by boosting."""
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

    rounds: int = 1000
    """For a grown forest: the most trees. Growth ends sooner once they stop paying."""
    depth: int = 6
    """How many cuts each grown tree makes."""
    candidate_cuts: int = 64
    """How many places in each column growth may choose a cut from."""
    shrinkage: float = 0.08
    """The share of its fitted scores that each grown tree keeps."""
    leaf_penalty: float = 1.0
    column_share: float = 1.0
    """The share of the columns that each cut is chosen from."""
    cut_noise: float = 1.0
    """How much chance there is in that choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "trees", "columns_per_tree", "forest_cuts", "temperature", "anneal")
        require_within(self, 0, 1, "anneal")
        require_positive(self, "rounds", "shrinkage", "column_share")
        require_within(self, 0, 1, "shrinkage", "column_share")
        require_within(self, 1, _DEEPEST, "depth")
        require_within(self, 1, 1024, "candidate_cuts")
        require_within(self, 0, 10**6, "leaf_penalty", "cut_noise")
        if any(n < 0 for n in self.cuts.values()):
            raise InputError(f"cuts must not be negative, as {min(self.cuts.values())} is.")

    @property
    def n_trees(self) -> int:
        """The number of trees that are built. One tree ignores `trees`."""
        return 1 if self.mode == "tree" else self.trees

    def n_leaf_scores(self, problem: Problem) -> int:
        """Count the scores in a grown tree's leaf, where two classes need only one."""
        return 1 if problem.task == "classification" and problem.n_outputs == 2 else problem.n_outputs

    def tree_cuts(self, problem: Problem) -> list[int]:
        """List the number of cut points on each input of a tree."""
        if self.mode == "tree":
            return [self.cuts.get(feature.name, 0) for feature in problem.features]
        return [self.forest_cuts] * min(self.columns_per_tree, len(problem.features))

    def n_leaves(self, problem: Problem) -> int:
        """Count the leaves of all trees together. Each has Π (n_d + 1)."""
        return self.n_trees * math.prod(n + 1 for n in self.tree_cuts(problem))
