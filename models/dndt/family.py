"""DNDT's settings and search space."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.settings.config import TrainingConfig, require_positive, require_within
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner

_MAX_CUTS = 5
_FOREST_STEPS = 150
_SEARCHED_COLUMNS = 12
_SEARCHED_LEAVES = 4096
_MAX_BATCH_VALUES = 250_000_000


@dataclass(frozen=True, kw_only=True)
class DNDTConfig(TrainingConfig):
    learning_rate: float = 0.03
    mode: Literal["tree", "vote", "joint"] = "joint"
    cuts: dict[str, int] = field(default_factory=dict)
    """For one tree: each column's number of cut points. A column with none is not read."""
    trees: int = 128
    columns_per_tree: int = 4
    forest_cuts: int = 1
    temperature: float = 0.1
    anneal: float = 1.0
    """The final temperature as a share of the first."""
    gumbel: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "trees", "columns_per_tree", "forest_cuts", "temperature", "anneal")
        require_within(self, 0, 1, "anneal")
        if any(n < 0 for n in self.cuts.values()):
            raise InputError(f"cuts must not be negative, as {min(self.cuts.values())} is.")

    def tree_cuts(self, problem: Problem) -> list[int]:
        """The cuts of each input of a tree."""
        if self.mode == "tree":
            return [self.cuts.get(feature.name, 0) for feature in problem.features]
        return [self.forest_cuts] * min(self.columns_per_tree, len(problem.features))

    def n_leaves(self, problem: Problem) -> int:
        return (1 if self.mode == "tree" else self.trees) * math.prod(n + 1 for n in self.tree_cuts(problem))


class DNDTFamily(Family[DNDTConfig]):
    name = "dndt"
    config_type = DNDTConfig
    presets: ClassVar[dict[str, Params]] = {
        "paper-tree": {"mode": "tree", "cuts": 1, "temperature": 0.1, "anneal": 1.0, "gumbel": False},
        "paper-forest": {
            "mode": "vote",
            "trees": 10,
            "columns_per_tree": 10,
            "forest_cuts": 1,
            "gumbel": False,
        },
    }

    def space(self, problem: Problem) -> Space:
        forest: dict[str, tuple[Any, ...]] = {"mode": ("vote", "joint")}
        cuts = {
            f"cuts.{name}": Int(0, most, at_most=_cuts_that_fit, when={"mode": ("tree",)})
            for name, most in _searched_columns(problem).items()
        }
        return {
            "mode": Choice(("joint", "tree", "vote")),
            **cuts,
            "forest_cuts": Int(1, 3, when=forest),
            "columns_per_tree": Int(2, 10, at_most=_columns_that_fit, when=forest),
            "trees": Int(8, 256, log=True, at_most=_trees_that_fit, when=forest),
            "temperature": Float(0.02, 0.4, log=True),
            "anneal": Choice((1.0, 0.5, 0.2)),
            "gumbel": Choice((False, True)),
            "learning_rate": Float(0.005, 0.2, log=True),
            "weight_decay": Float(1e-4, 0.3, log=True),
            "epochs": Int(10, 300, log=True),
        }

    def starters(self, problem: Problem) -> list[Params]:
        steps_an_epoch = math.ceil(problem.n_rows / DNDTConfig.batch_size)
        leading = [*_searched_columns(problem).items()][:5]
        cuts = dict.fromkeys((f"cuts.{name}" for name in _searched_columns(problem)), 0)
        cuts |= {f"cuts.{name}": min(most, 2) for name, most in leading}
        forest: Params = {"mode": "joint", "epochs": math.ceil(max(15, _FOREST_STEPS / steps_an_epoch))}
        return [
            {**forest, "trees": 96, "columns_per_tree": 5, "temperature": 0.04, "learning_rate": 0.05},
            {"mode": "tree", **cuts, "learning_rate": 0.05, "epochs": 60},
            {**forest, "trees": 128, "columns_per_tree": 2, "temperature": 0.05},
        ]

    def least_parameters(self, config: DNDTConfig, problem: Problem) -> int:
        cuts = config.tree_cuts(problem)
        a_tree = sum(cuts) + (len(cuts) if config.mode == "joint" else 0)  # a joint forest also learns sharpness
        return config.n_leaves(problem) * problem.n_outputs + a_tree * (1 if config.mode == "tree" else config.trees)

    def check(self, config: DNDTConfig, problem: Problem, max_params: int | None) -> None:
        if not any(config.tree_cuts(problem)):
            raise InputError("no column has a cut. Set dndt.cuts.COLUMN to 1 or more.")
        leaves = config.n_leaves(problem)
        try:
            super().check(config, problem, max_params)
        except InputError as error:
            raise InputError(f"with {leaves:,} leaves, {error} Use fewer cuts or columns.") from None
        if config.mode == "joint" and leaves * max(config.batch_size, 512) > _MAX_BATCH_VALUES:
            raise InputError(f"a batch of {leaves:,} leaves does not fit in memory. Use fewer cuts or columns.")

    def learner(self, config: DNDTConfig, problem: Problem) -> "Learner[DNDTConfig]":
        from treetune.models.dndt.learner import DNDTLearner

        return DNDTLearner(config, problem)


def _searched_columns(problem: Problem) -> dict[str, int]:
    """The most relevant columns, best first, with the most cuts that each can use."""
    ranked = sorted(problem.features, key=lambda feature: -feature.relevance)[:_SEARCHED_COLUMNS]
    return {
        f.name: min(_MAX_CUTS, max(f.n_categories + f.has_missing - 1, 1)) if f.n_categories else _MAX_CUTS
        for f in ranked
    }


def _cuts_that_fit(drawn: Params) -> int:
    leaves: int = math.prod(n + 1 for name, n in drawn.items() if name.startswith("cuts."))
    return _SEARCHED_LEAVES // leaves - 1


def _columns_that_fit(drawn: Params) -> int:
    leaves_a_tree = 1024 if drawn["mode"] == "vote" else 64
    return round(math.log(leaves_a_tree, drawn.get("forest_cuts", 1) + 1))


def _trees_that_fit(drawn: Params) -> int:
    if drawn["mode"] == "vote":
        return 16
    return int(_SEARCHED_LEAVES // (drawn.get("forest_cuts", 1) + 1) ** drawn.get("columns_per_tree", 1))


FAMILY = DNDTFamily()
