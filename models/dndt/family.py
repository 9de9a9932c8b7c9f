"""DNDT's search space. Imports no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Feature, Problem
from treetune.models.base.family import Family
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.starters import starters_by_turn
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.default_spaces import derived_space, seed_space, target_space
from treetune.models.settings.derived_layout import DerivedLayout
from treetune.models.settings.in_effect import own_fields
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner

_MAX_CUTS = 5
_SEARCHED_COLUMNS = 12
_SEARCHED_LEAVES = 4096
_MOST_VOTING_TREES = 16
_MAX_BATCH_VALUES = 250_000_000
_SOFT_MODES = ("joint", "tree", "vote")
_MOST_GROWN_OUTPUTS = 50  # each class adds to the time of every tree
_MOST_GROWN_SCORES = 2_000_000


class DNDTFamily(Family[DNDTConfig]):
    """Deep Neural Decision Trees for tables: one tree, or a forest of them."""

    name = "dndt"
    config_type = DNDTConfig
    keeps_monotone = True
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
        for_forests: dict[str, tuple[Any, ...]] = {"mode": ("vote", "joint")}
        cuts = {
            f"cuts.{name}": Int(0, most, at_most=_cuts_that_fit, when={"mode": ("tree",)})
            for name, most in _searched_columns(problem).items()
        }
        training: Space = {
            "temperature": Float(0.02, 0.4, log=True),
            "anneal": Choice((1.0, 0.5, 0.2)),
            "gumbel": Choice((False, True)),
            "learning_rate": Float(0.005, 0.2, log=True),
            "weight_decay": Float(1e-4, 0.3, log=True),
            "epochs": Int(10, 300, log=True),
            **seed_space(problem),
        }
        return {
            "mode": Choice((*_SOFT_MODES, "grown") if problem.n_outputs <= _MOST_GROWN_OUTPUTS else _SOFT_MODES),
            **cuts,
            "forest_cuts": Int(1, 3, when=for_forests),
            "columns_per_tree": Int(2, 10, at_most=_columns_that_fit, when=for_forests),
            "trees": Int(8, 256, log=True, at_most=_trees_that_fit, when=for_forests),
            **_only_in(_SOFT_MODES, training),
            **_only_in(("grown",), _growth_space(problem)),
            **target_space(problem),
        }

    def starters(self, problem: Problem) -> list[Params]:
        return list(starters_by_turn(problem, _searched_columns(problem)).values())

    def starter_turns(self, problem: Problem) -> Sequence[float]:
        return list(starters_by_turn(problem, _searched_columns(problem)))

    def least_parameters(self, config: DNDTConfig, problem: Problem) -> int:
        if config.mode == "grown":
            return ((1 << config.depth) + 1) * config.n_leaf_scores(problem) + config.depth
        n_cuts = config.tree_cuts(problem)
        binning_per_tree = sum(n_cuts)
        if config.mode == "joint":
            binning_per_tree += len(n_cuts)  # each input's sharpness
        return config.n_leaves(problem) * problem.n_outputs + config.n_trees * binning_per_tree

    def check(self, config: DNDTConfig, problem: Problem, max_params: int | None) -> None:
        if config.mode == "grown":
            super().check(config, problem, max_params)
            return
        if not DerivedLayout.of(problem, config).is_empty:
            raise InputError("only a grown forest derives columns. Set dndt.mode=grown.")
        if not any(config.tree_cuts(problem)):
            raise InputError("no column has a cut. Set dndt.cuts.COLUMN to 1 or more.")
        leaves = config.n_leaves(problem)
        try:
            super().check(config, problem, max_params)
        except InputError as error:
            raise InputError(f"with {leaves:,} leaves, {error} Use fewer cuts or columns.") from None
        if config.mode == "joint" and leaves * max(config.batch_size, 512) > _MAX_BATCH_VALUES:
            raise InputError(f"a batch of {leaves:,} leaves does not fit in memory. Use fewer cuts or columns.")

    def shape(self, config: DNDTConfig, figures: Mapping[str, float]) -> str:
        if config.mode == "grown":
            count = f"{figures['grown_trees']:,.0f} " if "grown_trees" in figures else ""
            return f"{count}grown trees of depth {config.depth}"
        if config.mode == "tree":
            return f"one tree of {math.prod(n + 1 for n in config.cuts.values()):,} leaves"
        kind = "voting" if config.mode == "vote" else "joint"
        return f"{config.trees} {kind} trees of {config.columns_per_tree} columns"

    def idle_settings(self, config: DNDTConfig, problem: Problem) -> set[str]:
        return super().idle_settings(config, problem) | (
            own_fields(TrainingConfig) if config.mode == "grown" else set()
        )

    def learner(self, config: DNDTConfig, problem: Problem) -> "Learner[DNDTConfig]":
        from treetune.models.dndt.grown.learner import GrownLearner
        from treetune.models.dndt.learner import DNDTLearner

        return (GrownLearner if config.mode == "grown" else DNDTLearner)(config, problem)


def _growth_space(problem: Problem) -> Space:
    def rounds_that_fit(drawn: Params) -> int:
        return int(_MOST_GROWN_SCORES // (2 ** drawn.get("depth", DNDTConfig.depth) * problem.n_outputs))

    return {
        "depth": Int(3, 10),
        "rounds": Int(100, 4000, log=True, at_most=rounds_that_fit),
        "candidate_cuts": Choice((16, 32, 64, 128, 254)),
        "shrinkage": Float(0.02, 0.25, log=True),
        "leaf_penalty": Float(0.05, 10.0, log=True),
        "column_share": Float(0.15, 1.0, log=True),
        "cut_noise": Float(0.1, 10.0, log=True),
        **derived_space(problem),
    }


def _only_in(modes: tuple[str, ...], space: Space) -> Space:
    return {name: replace(options, when={"mode": modes}) for name, options in space.items()}


def _searched_columns(problem: Problem) -> dict[str, int]:
    """Name the most relevant columns, best first, with the most cuts that each can use."""
    ranked = sorted(problem.features, key=lambda feature: -feature.relevance)
    return {feature.name: _most_cuts(feature) for feature in ranked[:_SEARCHED_COLUMNS]}


def _most_cuts(feature: Feature) -> int:
    if not feature.n_categories:
        return _MAX_CUTS
    n_values = feature.n_categories + feature.has_missing
    return min(_MAX_CUTS, max(n_values - 1, 1))


def _cuts_that_fit(drawn: Params) -> int:
    """Limit the next column's cuts by the leaves that the earlier columns' cuts already make."""
    leaves: int = math.prod(n + 1 for name, n in drawn.items() if name.startswith("cuts."))
    return _SEARCHED_LEAVES // leaves - 1


def _columns_that_fit(drawn: Params) -> int:
    leaves_per_tree = 1024 if drawn["mode"] == "vote" else 64
    n_bins = drawn.get("forest_cuts", 1) + 1
    return round(math.log(leaves_per_tree, n_bins))


def _trees_that_fit(drawn: Params) -> int:
    if drawn["mode"] == "vote":
        return _MOST_VOTING_TREES
    n_bins = drawn.get("forest_cuts", 1) + 1
    leaves_per_tree = n_bins ** drawn.get("columns_per_tree", 1)
    return int(_SEARCHED_LEAVES // leaves_per_tree)


FAMILY = DNDTFamily()
