"""The modules of the paper's Table 2. How they are trained is left to the search."""

from treetune.models.settings.space import Params

_PLAIN: Params = {"root_depth": 1, "dropout": 0.0, "split_by_classes": False}
_MNIST: Params = {**_PLAIN, "router": "conv_mlp", "transformer": "conv", "solver": "linear", "batch_norm": False}
_CIFAR: Params = {
    **_PLAIN,
    "router": "double_conv",
    "transformer": "double_conv",
    "kernel": 3,
    "pool_every": 1,
    "batch_norm": True,
    "augment": "shift_flip",
}

PRESETS: dict[str, Params] = {
    "sarcos": {**_PLAIN, "router": "mlp", "transformer": "tanh", "solver": "linear", "width": 256, "embedding": "none"},
    "mnist-a": {**_MNIST, "kernel": 5, "width": 40, "pool_every": 1},
    "mnist-b": {**_MNIST, "kernel": 3, "width": 40, "pool_every": 2},
    "mnist-c": {**_MNIST, "kernel": 5, "width": 5, "pool_every": 2},
    "cifar10-a": {**_CIFAR, "width": 128, "solver": "gap"},
    "cifar10-b": {**_CIFAR, "width": 96, "solver": "linear"},
    "cifar10-c": {**_CIFAR, "width": 96, "router_share": 0.5, "solver": "gap"},
}
