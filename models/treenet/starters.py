"""TreeNet's starters for tables, by their turn among all families'. `benchmarks/starters.py` learns them."""

from treetune.models.settings.space import Params

_BINS: Params = {"numbers": "rank", "embedding": "bins", "n_bins": 32, "heads": 2, "depth": 2, "share_depth": 2}
_WAVES: Params = {"embedding": "periodic", "heads": 2, "depth": 2, "share_depth": 2}
_DEEP: Params = {"depth": 3, "share_depth": 3}

TABLE_STARTERS: dict[int, Params] = {
    0: {**_BINS, "n_bins": 16, "width": 64, "epochs": 8, "target_means": "many", "crosses": 4},
    2: {**_BINS, **_DEEP, "numbers": "robust", "n_bins": 16, "width": 96, "weight_decay": 0.5},
    3: {**_WAVES, **_DEEP, "frequency": 0.3, "heads": 4, "epochs": 25},
    4: {**_WAVES, "frequency": 1.0, "numbers": "rank", "heads": 4},
    6: {**_BINS, "share_depth": 1, "heads": 8, "width": 32, "learning_rate": 0.03, "word_flags": 150},
    8: {**_WAVES, "frequency": 0.4, "numbers": "rank", "dropout": 0.25, "weight_decay": 0.5, "epochs": 25},
    9: {**_WAVES, "frequency": 0.15, "width": 64, "epochs": 12, "target_means": "many", "crosses": 12},
    10: {**_WAVES, **_DEEP, "frequency": 0.1, "width": 64, "activation": "silu", "epochs": 40},
    15: {**_BINS, "heads": 4, "width": 96},
    16: {**_BINS, "exact_values": True, "share_depth": 1, "width": 64, "epochs": 8},
    17: {
        **_WAVES,
        "frequency": 0.2,
        "depth": 3,
        "width": 256,
        "activation": "silu",
        "learning_rate": 0.01,
        "epochs": 60,
    },
    19: {**_WAVES, "frequency": 0.8, "width": 64, "exact_values": True, "weight_decay": 1.0},
}
