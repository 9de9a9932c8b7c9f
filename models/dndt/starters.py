"""DNDT's starters, by their turn among all families'. `benchmarks/starters.py` learns those of the first 20 turns."""

import math

from treetune.inputs.problem import Problem
from treetune.models.dndt.config import DNDTConfig
from treetune.models.settings.space import Params

_FOREST_STEPS = 150
_TREE_COLUMNS = 5

_GROWN: Params = {"mode": "grown", "rounds": 3000, "word_score": True}
_MEANS: Params = {**_GROWN, "target_means": "many"}
_SPARSE: Params = {"column_share": 0.3, "leaf_penalty": 0.3}
_FINE: Params = {"candidate_cuts": 254}
_GROWN_STARTERS: dict[int, Params] = {
    1: {**_GROWN, **_FINE, "shrinkage": 0.1},
    5: {**_MEANS, **_SPARSE, **_FINE, "crosses": 12, "word_flags": 50, "target_scale": "quantile"},
    7: {
        **_MEANS,
        **_FINE,
        "depth": 4,
        "column_share": 0.5,
        "shrinkage": 0.12,
        "word_flags": 400,
        "target_scale": "log",
    },
    11: {**_MEANS, **_SPARSE, "word_flags": 150, "target_scale": "log"},
    12: {**_GROWN, **_SPARSE, "depth": 4, "candidate_cuts": 128, "cut_noise": 0.2, "crosses": 4},
    13: {**_MEANS, "depth": 9, "column_share": 0.4, "leaf_penalty": 0.5, "candidate_cuts": 32, "cut_noise": 3.0},
    14: {**_MEANS, "depth": 7, "column_share": 0.25, "leaf_penalty": 0.1, "cut_noise": 0.1, "group_numbers": 8},
}


def starters_by_turn(problem: Problem, most_cuts: dict[str, int]) -> dict[int, Params]:
    """Return the starters for a table, given its most relevant columns, best first, and the cuts that each can use."""
    cuts = {
        f"cuts.{name}": min(most, 2) if rank < _TREE_COLUMNS else 0
        for rank, (name, most) in enumerate(most_cuts.items())
    }
    steps_per_epoch = math.ceil(problem.n_rows / DNDTConfig.batch_size)
    forest: Params = {"mode": "joint", "epochs": math.ceil(max(15, _FOREST_STEPS / steps_per_epoch))}
    return _GROWN_STARTERS | {
        18: {**forest, "trees": 96, "columns_per_tree": 5, "temperature": 0.04, "learning_rate": 0.05},
        21: {"mode": "tree", **cuts, "learning_rate": 0.05, "epochs": 60},
    }
