"""ANT's search space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, get_args

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.ant.config import NEED_IMAGES, ANTConfig
from treetune.models.ant.presets import PRESETS
from treetune.models.ant.sizes import root_parameters
from treetune.models.base.family import Family, with_count
from treetune.models.settings.backbone import suits_pretrained
from treetune.models.settings.config import Augmentation, EmbeddingConfig, TrainingConfig
from treetune.models.settings.default_spaces import (
    embedding_space,
    likely_augmentation,
    sizes,
    table_training,
    training_space,
)
from treetune.models.settings.in_effect import own_fields
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner
    from treetune.models.report import ScoredTrial, Section

_TABLE_TURNS = (20, 22, 23)  # after the learned starters, to which a grown ANT adds little
_IMAGE_TURNS = (1, 1.5, 2.5)
_ROWS_OF_A_BRIEF_GROWTH = 4_000
_LEAST_CLASSES_TO_GROUP = 4


class ANTFamily(Family[ANTConfig]):
    """Adaptive neural trees, whose routers, transformers and solvers are grown one leaf at a time."""

    name = "ant"
    config_type = ANTConfig
    input_kinds = ("table", "image")
    presets = PRESETS
    maps_work = True

    def space(self, problem: Problem) -> Space:
        return _image_space(problem) if problem.image_shape else _table_space(problem)

    def suits(self, problem: Problem) -> bool:
        # Grown from scratch on shrunken photos, it needs very many of them to match a pretrained backbone.
        return not suits_pretrained(problem) or problem.n_rows >= 20_000

    def starters(self, problem: Problem) -> list[Params]:
        return _image_starters(problem) if problem.image_shape else _table_starters(problem)

    def starter_turns(self, problem: Problem) -> Sequence[float]:
        return _IMAGE_TURNS[: len(self.starters(problem))] if problem.image_shape else _TABLE_TURNS

    def sound_start(self, problem: Problem) -> Params | None:
        if problem.image_shape:
            return None
        return {"linear": True, "word_score": True} if problem.texts else {"linear": True}

    def is_simple(self, params: Params) -> bool:
        return bool(params.get("linear"))

    def least_parameters(self, config: ANTConfig, problem: Problem) -> int:
        return root_parameters(config, problem)

    def check(self, config: ANTConfig, problem: Problem, max_params: int | None) -> None:
        if config.linear:
            _check_linear(config, problem)
        kinds = {"router": config.router, "transformer": config.transformer, "solver": config.solver}
        gets_vectors = problem.image_shape is None or config.transformer not in (*NEED_IMAGES, "none")
        for part, kind in kinds.items():
            if gets_vectors and kind in NEED_IMAGES:
                source = "a table" if problem.image_shape is None else f"a {config.transformer} transformer"
                raise InputError(
                    f"the {part} {kind} needs images, which it does not get from {source}. Set ant.{part} too."
                )
        if problem.image_shape is None and config.augment != "none":
            raise InputError("only images can be augmented.")
        super().check(config, problem, max_params)

    def report_sections(self, trials: Sequence["ScoredTrial"]) -> list["Section"]:
        from treetune.models.ant.reporting import growth_sections

        return growth_sections(trials)

    def shape(self, config: ANTConfig, figures: Mapping[str, float]) -> str:
        return (
            "linear"
            if config.linear
            else with_count(f"{config.transformer} of width {config.width}", figures, "leaves")
        )

    def idle_settings(self, config: ANTConfig, problem: Problem) -> set[str]:
        idle = super().idle_settings(config, problem) | ({"gaussian"} if problem.task == "classification" else set())
        if config.linear:
            return idle | own_fields(ANTConfig) - _settings_of_a_linear_ant()
        return idle if problem.image_shape else idle | {"kernel", "pool_every", "augment_growth"}

    def learner(self, config: ANTConfig, problem: Problem) -> "Learner[ANTConfig]":
        from treetune.models.ant.learner import ANTLearner
        from treetune.models.ant.linear.learner import LinearLearner

        return LinearLearner(config, problem) if config.linear else ANTLearner(config, problem)


def _settings_of_a_linear_ant() -> set[str]:
    return {"linear", *own_fields(EmbeddingConfig, TrainingConfig)}


def _check_linear(config: ANTConfig, problem: Problem) -> None:
    """Turn down a linear ANT whose config sets anything but its inputs, which would have no effect."""
    if problem.image_shape:
        raise InputError("a linear ANT needs a table. Drop ant.linear.")
    for field in fields(config):
        if field.name not in _settings_of_a_linear_ant() and getattr(config, field.name) != field.default:
            raise InputError(f"a linear ANT has no use for {field.name}. Drop ant.{field.name}, or ant.linear.")


def _table_space(problem: Problem) -> Space:
    of_networks: Space = {
        "router": Choice(("linear", "mlp")),
        "transformer": Choice(("residual", "dense", "tanh")),
        "width": sizes(problem, (16, 32, 64, 128, 256), on_a_gpu=(512,)),
        "root_depth": Int(1, 3),
        "dropout": Choice((0.0, 0.1, 0.25)),
        **training_space(problem),
        "growth_epochs": Int(2, 20, log=True),
    }
    return {
        "linear": Choice((False, True)),
        **embedding_space(problem),
        **{name: replace(options, when={"linear": (False,), **options.when}) for name, options in of_networks.items()},
    }


def _image_space(problem: Problem) -> Space:
    return {
        "router": Choice(("conv_mlp", "conv", "double_conv", "gap")),
        "transformer": Choice(("conv", "double_conv", "bottleneck")),
        "solver": Choice(("linear", "gap")),
        "width": sizes(problem, (8, 16, 24, 32, 48, 64), on_a_gpu=(96, 128)),
        "kernel": Choice((3, 5)),
        "pool_every": Int(1, 2),
        "batch_norm": Choice((True, False)),
        "root_depth": Int(1, 3),
        "split_by_classes": Choice((False, True) if _has_groups_of_classes(problem) else (False,)),
        "widening": Int(1, 2, when={"split_by_classes": (True,)}),
        "max_levels": Choice((ANTConfig.max_levels, 2, 1)),
        "growth_rows": Choice((ANTConfig.growth_rows, _ROWS_OF_A_BRIEF_GROWTH)),
        "optimizer": Choice(("adamw", "muon")),
        "augment": Choice(get_args(Augmentation)),
        "dropout": Choice((0.0, 0.1, 0.25)),
        "batch_size": sizes(problem, (32, 64, 128), on_a_gpu=(256, 512)),
        "learning_rate": Float(1e-3, 2e-2, log=True),
        "weight_decay": Float(1e-2, 0.5, log=True),
        "growth_epochs": Int(1, 30, log=True),
        "epochs": Int(20, 200, log=True),
    }


def _table_starters(problem: Problem) -> list[Params]:
    training = table_training(problem) | {"width": 64, "growth_epochs": 3, "learning_rate": 0.01}
    return [
        {**training, "embedding": "periodic", "frequency": 0.5, "root_depth": 2},
        {**training, "numbers": "rank", "embedding": "bins", "width": 32},
        {**training, "embedding": "periodic", "frequency": 1.5, "router": "mlp", "transformer": "dense"},
    ]


def _image_batch_size(n_images: int) -> int:
    if n_images >= 20_000:
        return 128
    return 64 if n_images >= 2_000 else 32


def _image_starters(problem: Problem) -> list[Params]:
    batch_size = _image_batch_size(problem.n_rows)
    augment = likely_augmentation(problem)
    training: Params = {
        "batch_norm": True,
        "augment": augment,
        "batch_size": batch_size,
        "learning_rate": 0.004,
        "weight_decay": 0.1,
        "growth_epochs": round(500 * batch_size / min(problem.n_rows, ANTConfig.growth_rows)),  # about 500 steps
        "epochs": 100,
    }
    plain = {**training, "router": "conv_mlp", "transformer": "conv", "solver": "linear", "width": 32, "kernel": 5}
    deep = {**training, "router": "conv", "transformer": "double_conv", "solver": "gap", "width": 32, "kernel": 3}
    if augment != "shift_flip":
        return [plain, deep]
    # One early, cheap split leaves nearly all of the time to refinement, where the accuracy comes from.
    grouped = {
        **deep,
        "router": "gap",
        "width": 16,
        "widening": 2,
        "root_depth": 3,
        "split_by_classes": True,
        "max_levels": 1,
        "growth_rows": _ROWS_OF_A_BRIEF_GROWTH,
        "growth_epochs": math.ceil(_ROWS_OF_A_BRIEF_GROWTH / problem.n_rows),
        "optimizer": "muon",
        "learning_rate": 0.015,
        "batch_size": 128 if problem.n_rows >= _ROWS_OF_A_BRIEF_GROWTH else batch_size,
    }
    return [grouped, deep, plain] if _has_groups_of_classes(problem) else [deep, plain]


def _has_groups_of_classes(problem: Problem) -> bool:
    return problem.task == "classification" and problem.n_outputs >= _LEAST_CLASSES_TO_GROUP


FAMILY = ANTFamily()
