"""The search space of the tree of parts. Imports no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, get_args

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family, FamilyPick, with_count
from treetune.models.prototree.parts.config import LARGEST_PART, MOST_FORK_PROTOTYPES, Linkage, PartsConfig
from treetune.models.settings.backbone import (
    DEFAULT_PRETRAINED,
    ECONOMIES,
    FrozenBackbone,
    backbone_space,
    suits_pretrained,
)
from treetune.models.settings.config import ImageConfig
from treetune.models.settings.in_effect import own_fields
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner


class PartsFamily(Family[PartsConfig]):
    """One tree whose prototypes are small parts, matched by their own features. Users know it as a ProtoTree."""

    name = "parts"
    config_type = PartsConfig
    input_kinds = ("image",)
    tasks = ("classification",)
    economies = ECONOMIES
    pick = FamilyPick("readable", "readable tree", manual="field-key.md")
    parent = "prototree"
    parent_pins: ClassVar[Params] = {"routing": "cosine"}

    def suits(self, problem: Problem) -> bool:
        return self.supports(problem) and suits_pretrained(problem)

    def space(self, problem: Problem) -> Space:
        return {
            **backbone_space(problem, from_scratch=(DEFAULT_PRETRAINED,)),
            "fork_prototypes": Int(3, MOST_FORK_PROTOTYPES),
            "part_size": Choice((0.2, 0.15, LARGEST_PART)),
            "foreground": Float(0.3, 0.5),
            "candidates": Choice((4_000, 8_000)),
            "penalty": Float(0.3, 2.0, log=True),
            "linkage": Choice(get_args(Linkage)),
        }

    def starters(self, problem: Problem) -> list[Params]:
        return [{}, {"part_size": 0.15, "candidates": 8_000}, {"candidates": 8_000, "linkage": "average"}]

    def least_parameters(self, config: PartsConfig, problem: Problem) -> int:
        return problem.n_outputs - 1

    def frozen_backbone(self, config: PartsConfig) -> FrozenBackbone | None:
        return config.frozen

    def check(self, config: PartsConfig, problem: Problem, max_params: int | None) -> None:
        if config.frozen is None or config.tuned_stages:
            raise InputError("a readable tree of images needs a pretrained backbone, and tunes none of its stages.")
        super().check(config, problem, max_params)

    def shape(self, config: PartsConfig, figures: Mapping[str, float]) -> str:
        return with_count(f"readable tree on {config.backbone}", figures, "prototypes")

    def idle_settings(self, config: PartsConfig, problem: Problem) -> set[str]:
        return super().idle_settings(config, problem) | own_fields(ImageConfig)

    def learner(self, config: PartsConfig, problem: Problem) -> "Learner[PartsConfig]":
        from treetune.models.prototree.parts.learner import PartsLearner

        return PartsLearner(config, problem)


FAMILY = PartsFamily()
