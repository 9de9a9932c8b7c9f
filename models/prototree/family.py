"""ProtoTree's search space. Imports no torch."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family, with_count
from treetune.models.prototree.config import MAX_DEPTH, ProtoTreeConfig
from treetune.models.settings.backbone import (
    ECONOMIES,
    N_CORNERS,
    QUICK,
    WHITENED,
    FrozenBackbone,
    backbone_space,
    suits_pretrained,
)
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner

_LEAST_CAP = 15
"""However few the classes, the search may keep this many prototypes."""


class ProtoTreeFamily(Family[ProtoTreeConfig]):
    """Neural Prototype Trees, which classify images."""

    name = "prototree"
    config_type = ProtoTreeConfig
    input_kinds = ("image",)
    tasks = ("classification",)
    economies = ECONOMIES
    presets: ClassVar[dict[str, Params]] = {
        "anchored": {"routing": "cosine", "anchor_at": 0.25, "tuned_stages": 0},
        "paper": {
            "routing": "distance",
            "anchor_at": 1.0,
            "tuned_stages": 0,
            "crops": N_CORNERS,
            "hidden": 256,
            "depth": 9,
            "width": 16,
            "prototypes": 2**MAX_DEPTH,
            "dropout": 0.25,
            "learning_rate": 3e-3,
            "weight_decay": 0.0,
            "epochs": 40,
        },
    }

    presets_of_version_1: ClassVar[dict[str, Params]] = {
        "paper": {"tuned_stages": 1, "crops": 0, "hidden": 0, "width": 256, "dropout": 0.0, "learning_rate": 1e-3}
    }

    def space(self, problem: Problem) -> Space:
        least_depth = _least_depth(problem)
        n_classes = problem.n_outputs
        space: Space = {
            **backbone_space(problem),
            "depth": Int(least_depth, min(least_depth + 4, MAX_DEPTH)),
            "prototypes": Int(n_classes - 1, max(2 * n_classes, _LEAST_CAP)),
            "width": Choice((64, 128, 256)),
            "dropout": Choice((0.1, 0.3, 0.5)),
            "learning_rate": Float(1e-3, 1e-2, log=True),
            "weight_decay": Float(0.02, 1.0, log=True),
            "epochs": Int(20, 120, log=True),
        }
        if not suits_pretrained(problem):
            return space
        # On a pretrained backbone the tree starts nearly right. Trials are then many, and in wider ranges a small
        # validation set would pick a lucky one among the worse.
        return space | {
            "depth": Int(min(least_depth + 3, MAX_DEPTH), min(least_depth + 5, MAX_DEPTH)),
            "dropout": Choice((0.3, 0.4, 0.5)),
            "learning_rate": Float(4e-3, 1.2e-2, log=True),
            "weight_decay": Float(0.02, 0.2, log=True),
            "epochs": Int(10, 40, log=True),
        }

    def starters(self, problem: Problem) -> list[Params]:
        shared = {"depth": _least_depth(problem) + 3, "learning_rate": 0.004, "weight_decay": 0.1, "epochs": 60}
        if suits_pretrained(problem):
            shared |= {"learning_rate": 0.008, "dropout": 0.4}
            return [
                {**shared, "prototypes": problem.n_outputs - 1, "width": 64, "epochs": 12},
                {**shared, "prototypes": 2 * problem.n_outputs, "width": 128, "epochs": 30},
            ]
        return [
            {**shared, "prototypes": max(problem.n_outputs - 1, _LEAST_CAP // 2), "dropout": 0.3, "width": 64},
            {**shared, "prototypes": 2 * problem.n_outputs, "dropout": 0.5, "width": 128},
        ]

    def least_parameters(self, config: ProtoTreeConfig, problem: Problem) -> int:
        return config.width

    def frozen_backbone(self, config: ProtoTreeConfig) -> FrozenBackbone | None:
        return config.frozen

    def check(self, config: ProtoTreeConfig, problem: Problem, max_params: int | None) -> None:
        config.check_backbone()
        if config.backbone == QUICK:
            raise InputError(f"{QUICK} ends in a dense layer and has no patches. Use backbone=small.")
        if config.backbone == WHITENED:
            raise InputError(f"{WHITENED} is for TreeNet. Use backbone=small.")
        if config.hidden and config.routing == "cosine":
            raise InputError("hidden is for routing=distance.")
        if config.frozen is None and config.smoothing and config.smoothing % 2 == 0:
            raise InputError(f"With backbone={config.backbone}, smoothing must be odd, not {config.smoothing}.")
        super().check(config, problem, max_params)

    def shape(self, config: ProtoTreeConfig, figures: Mapping[str, float]) -> str:
        return with_count(f"depth {config.depth} on {config.backbone}", figures, "leaves")

    def learner(self, config: ProtoTreeConfig, problem: Problem) -> "Learner[ProtoTreeConfig]":
        from treetune.models.prototree.learner import ProtoTreeLearner

        return ProtoTreeLearner(config, problem)


def _least_depth(problem: Problem) -> int:
    """Find the height at which every class can have a leaf."""
    return min(math.ceil(math.log2(problem.n_outputs)), MAX_DEPTH)


FAMILY = ProtoTreeFamily()
