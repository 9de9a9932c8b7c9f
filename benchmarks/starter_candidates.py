"""The configs that starters.py chooses from. What one leaves out is the family's default for a table."""

from typing import Any

Params = dict[str, Any]

_GROWN: Params = {"mode": "grown", "rounds": 3000, "word_score": True}
_MEANS: Params = {"target_means": "many"}
FORESTS: list[Params] = [
    {**_MEANS, "column_share": 0.5, "crosses": 4, "word_flags": 150},
    {**_MEANS, "column_share": 0.3, "leaf_penalty": 0.3, "word_flags": 150},
    {**_MEANS, "column_share": 0.3, "leaf_penalty": 0.3, "candidate_cuts": 254, "crosses": 12, "word_flags": 50},
    {"column_share": 1.0, "leaf_penalty": 1.0, "candidate_cuts": 254, "shrinkage": 0.1},
    {"column_share": 0.3, "leaf_penalty": 3.0, "candidate_cuts": 128, "shrinkage": 0.04, "word_flags": 400},
    {**_MEANS, "depth": 8, "column_share": 0.3, "leaf_penalty": 0.3, "word_flags": 150},
    {**_MEANS, "depth": 8, "column_share": 0.6, "candidate_cuts": 128, "shrinkage": 0.06, "crosses": 12},
    {"depth": 8, "column_share": 0.15, "leaf_penalty": 0.1, "shrinkage": 0.04, "cut_noise": 3.0, "word_flags": 400},
    {**_MEANS, "depth": 9, "column_share": 0.4, "leaf_penalty": 0.5, "candidate_cuts": 32, "cut_noise": 3.0},
    {"depth": 10, "column_share": 0.3, "leaf_penalty": 0.2, "candidate_cuts": 32, "shrinkage": 0.05},
    {**_MEANS, "depth": 7, "column_share": 0.25, "leaf_penalty": 0.1, "cut_noise": 0.1, "group_numbers": 8},
    {**_MEANS, "depth": 7, "column_share": 0.5, "leaf_penalty": 0.5, "cut_noise": 8.0, "candidate_cuts": 254},
    {**_MEANS, "depth": 4, "column_share": 0.5, "candidate_cuts": 254, "shrinkage": 0.12, "word_flags": 400},
    {"depth": 4, "column_share": 0.3, "leaf_penalty": 0.3, "candidate_cuts": 128, "cut_noise": 0.2, "crosses": 4},
    {"depth": 5, "column_share": 0.2, "leaf_penalty": 0.1, "shrinkage": 0.05, "word_flags": 150},
    {"depth": 5, "leaf_penalty": 5.0, "shrinkage": 0.18, "cut_noise": 0.3, "target_means": "all", "group_numbers": 8},
    {"depth": 3, "column_share": 0.4, "candidate_cuts": 254, "shrinkage": 0.15, "word_flags": 50},
    {"column_share": 0.4, "leaf_penalty": 0.2, "candidate_cuts": 16, "cut_noise": 2.0, "word_score": False},
]
SOFT_FORESTS: list[Params] = [
    {"mode": "joint", "epochs": 15, "trees": 96, "columns_per_tree": 5, "temperature": 0.04, "learning_rate": 0.05},
    {"mode": "joint", "epochs": 15, "trees": 128, "columns_per_tree": 2, "temperature": 0.05},
]

_BINS: Params = {"numbers": "rank", "embedding": "bins", "n_bins": 32, "heads": 2}
_WAVES: Params = {"embedding": "periodic", "depth": 3, "share_depth": 2, "heads": 2}
_SHALLOW: Params = {"depth": 2, "share_depth": 2}
TREENETS: list[Params] = [
    {**_BINS, **_SHALLOW, "heads": 4, "width": 96},
    {**_BINS, "exact_values": True, "depth": 2, "width": 64, "epochs": 8},
    {**_BINS, "n_bins": 16, "depth": 3, "share_depth": 2, "dropout": 0.1, "epochs": 40},
    {**_BINS, **_SHALLOW, **_MEANS, "n_bins": 16, "width": 64, "epochs": 8, "crosses": 4},
    {**_BINS, **_SHALLOW, "n_bins": 8, "width": 128, "dropout": 0.25, "weight_decay": 0.5, "word_flags": 50},
    {**_BINS, "n_bins": 48, "depth": 1, "share_depth": 1, "width": 64, "weight_decay": 1.0, "learning_rate": 0.01},
    {**_BINS, "numbers": "robust", "n_bins": 16, "depth": 3, "share_depth": 3, "width": 96, "weight_decay": 0.5},
    {**_BINS, "depth": 2, "share_depth": 1, "heads": 8, "width": 32, "learning_rate": 0.03, "word_flags": 150},
    {**_WAVES, "frequency": 0.3, "share_depth": 3, "heads": 4, "epochs": 25},
    {**_WAVES, **_SHALLOW, "frequency": 1.0, "numbers": "rank", "heads": 4},
    {**_WAVES, "frequency": 2.5, "width": 64, "learning_rate": 0.01},
    {**_WAVES, "frequency": 0.2, "width": 256, "activation": "silu", "learning_rate": 0.01, "epochs": 60},
    {**_WAVES, **_SHALLOW, **_MEANS, "frequency": 0.15, "width": 64, "epochs": 12, "crosses": 12},
    {**_WAVES, "frequency": 0.1, "share_depth": 3, "width": 64, "activation": "silu", "epochs": 40},
    {**_WAVES, **_SHALLOW, "frequency": 0.4, "numbers": "rank", "dropout": 0.25, "weight_decay": 0.5, "epochs": 25},
    {**_WAVES, "frequency": 0.3, "depth": 4, "share_depth": 4, "width": 96, "dropout": 0.1, "numbers": "rank"},
    {**_WAVES, **_SHALLOW, "frequency": 5.0, "width": 96, "weight_decay": 0.5, "word_flags": 150},
    {**_WAVES, **_SHALLOW, "frequency": 0.8, "width": 64, "exact_values": True, "weight_decay": 1.0},
    {**_SHALLOW, "heads": 2, "width": 64, "epochs": 12, "word_flags": 150},
    {**_SHALLOW, "heads": 2, "numbers": "rank", "dropout": 0.25, "weight_decay": 0.3, "epochs": 25, "crosses": 4},
    {"depth": 3, "share_depth": 3, "heads": 2, "activation": "silu", "dropout": 0.1, "epochs": 30},
]

_ANT: Params = {"width": 64, "growth_epochs": 3, "learning_rate": 0.01}
ANTS: list[Params] = [
    {**_ANT, "embedding": "periodic", "frequency": 0.5, "root_depth": 2},
    {**_ANT, "numbers": "rank", "embedding": "bins", "width": 32},
]

SOUND_START: tuple[str, Params] = ("ant", {"linear": True})
"""A search tries it before any starter."""

CANDIDATES: list[tuple[str, Params]] = [
    *(("dndt", _GROWN | params) for params in FORESTS),
    *(("dndt", params) for params in SOFT_FORESTS),
    *(("treenet", params) for params in TREENETS),
    *(("ant", params) for params in ANTS),
    SOUND_START,
    ("ant", {"linear": True, "numbers": "rank", "embedding": "bins", "word_flags": 150, "target_means": "many"}),
    *(("dndt", _GROWN | FORESTS[place] | {"target_scale": "log"}) for place in (1, 5, 12)),
    ("dndt", _GROWN | FORESTS[2] | {"target_scale": "quantile"}),
    *(("treenet", TREENETS[place] | {"target_scale": "log"}) for place in (0, 8, 12)),
    ("treenet", TREENETS[9] | {"target_scale": "quantile"}),
]
