"""TreeNet's search space."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.settings.backbone import (
    ECONOMIES,
    FROM_SCRATCH,
    QUICK,
    SMALL,
    WHITENED,
    FrozenBackbone,
    backbone_space,
    small_widths,
    suits_pretrained,
    whitened_channels,
)
from treetune.models.settings.default_spaces import (
    embedding_space,
    likely_augmentation,
    seed_space,
    sizes,
    table_training,
    training_space,
)
from treetune.models.settings.dense_layout import DenseLayout
from treetune.models.settings.derived_layout import with_derived
from treetune.models.settings.space import Choice, Float, Int, Params, Space
from treetune.models.treenet.config import SPECIALISING_LOSSES, Diversity, LossName, TreeNetConfig
from treetune.models.treenet.starters import TABLE_STARTERS

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner
    from treetune.models.report import ScoredTrial, Section

_NEED_CLASSES = ("probability_averaged", "cmcl")
_QUICK_LEAST_SIDE = 16
_TURNS_FROM_SCRATCH = (0.5, 1.2, 2, 3)  # the other families' first starters have the turn 1
_MOST_SIDE_FOR_TWO_STAGES = 40
_LEAST_ROWS_FOR_LARGER_BATCHES = 5_000
_AVERAGED = ("score_averaged", "probability_averaged")


class TreeNetFamily(Family[TreeNetConfig]):
    """Ensembles whose members, the heads, share their first layers."""

    name = "treenet"
    config_type = TreeNetConfig
    input_kinds = ("table", "image")
    has_heads = True
    keeps_monotone = True
    monotone_pins: ClassVar[Params] = {"activation": "relu"}  # SiLU dips before it rises
    economies = ECONOMIES
    presets: ClassVar[dict[str, Params]] = {QUICK: {"backbone": QUICK, "depth": 4, "dropout": 0.0}}

    def space(self, problem: Problem) -> Space:
        losses = [loss for loss in get_args(LossName) if problem.task == "classification" or loss not in _NEED_CLASSES]
        specialists: dict[str, tuple[Any, ...]] = {"loss": SPECIALISING_LOSSES}
        return {
            "heads": Int(2, 32, log=True) if problem.has_gpu else Int(2, 8),
            **(_image_layers(problem) if problem.image_shape else _table_layers(problem)),
            "loss": Choice(tuple(losses)),
            "k": Int(1, 8, at_most="heads", when=specialists),
            "warm_up": Float(0.1, 0.6, when=specialists),
            "beta": Float(0.25, 1.25, when={"loss": ("cmcl",)}),
            "diversity": Choice(get_args(Diversity), when={"loss": ("independent", *SPECIALISING_LOSSES)}),
            "dropout": Choice((0.0, 0.1, 0.25)),
            **training_space(problem),
            **seed_space(problem),
        }

    def starters(self, problem: Problem) -> list[Params]:
        if problem.image_shape:
            return _image_starters(problem)
        return [table_training(problem) | starter for starter in TABLE_STARTERS.values()]

    def starter_turns(self, problem: Problem) -> Sequence[float]:
        if not problem.image_shape:
            return list(TABLE_STARTERS)
        return super().starter_turns(problem) if suits_pretrained(problem) else _TURNS_FROM_SCRATCH

    def least_parameters(self, config: TreeNetConfig, problem: Problem) -> int:
        if not problem.image_shape:
            return _table_parameters(config, problem)
        if config.backbone in (SMALL, WHITENED):
            return _small_backbone_parameters(config, problem)
        return config.heads * problem.n_outputs

    def frozen_backbone(self, config: TreeNetConfig) -> FrozenBackbone | None:
        return config.frozen

    def check(self, config: TreeNetConfig, problem: Problem, max_params: int | None) -> None:
        _check_backbone(config, problem)
        if config.share_depth > config.depth:
            raise InputError(f"share_depth ({config.share_depth}) is more than depth ({config.depth}).")
        if config.k > config.heads:
            raise InputError(f"k ({config.k}) is more than heads ({config.heads}).")
        if problem.task == "regression" and config.loss in _NEED_CLASSES:
            raise InputError(f"the loss {config.loss} needs classes. Use independent, score_averaged or mcl.")
        if config.loss in _AVERAGED and config.diversity != "random_starts":
            raise InputError(f"bagging weighs each head's own loss, and {config.loss} has none.")
        super().check(config, problem, max_params)

    def report_sections(self, trials: Sequence["ScoredTrial"]) -> list["Section"]:
        from treetune.models.treenet.reporting import heads_sections

        return heads_sections(trials)

    def shape(self, config: TreeNetConfig, figures: Mapping[str, float]) -> str:
        layers = config.backbone if config.frozen else f"{config.depth} x {config.width}, {config.share_depth} shared"
        loss = f", {config.loss} k={config.k}" if config.loss in SPECIALISING_LOSSES else ""
        return f"{config.heads} heads, {layers}{loss}"

    def idle_settings(self, config: TreeNetConfig, problem: Problem) -> set[str]:
        return super().idle_settings(config, problem) | {"activation" if problem.image_shape else "mirror_answers"}

    def learner(self, config: TreeNetConfig, problem: Problem) -> "Learner[TreeNetConfig]":
        from treetune.models.treenet.learner import TreeNetLearner

        return TreeNetLearner(config, problem)


def _check_backbone(config: TreeNetConfig, problem: Problem) -> None:
    if problem.image_shape is None and (config.backbone != SMALL or config.augment != "none"):
        raise InputError("a backbone and augmentation are for images, and this data is a table.")
    config.check_backbone()
    if config.frozen is not None and config.share_depth != TreeNetConfig.share_depth:
        raise InputError("a pretrained backbone is cut by tuned_stages, the final stages that each head has to itself.")
    if config.backbone == QUICK and min(config.input_shape(problem)[1:]) < _QUICK_LEAST_SIDE:
        raise InputError(f"{QUICK} needs images of at least {_QUICK_LEAST_SIDE} pixels a side.")


def _image_starters(problem: Problem) -> list[Params]:
    augment = likely_augmentation(problem)
    common: Params = {"batch_size": 64, "learning_rate": 0.005, "weight_decay": 0.1, "epochs": 60, "augment": augment}
    small = {**common, "backbone": SMALL, "depth": 4, "width": 32}
    others = [
        {**small, "share_depth": 2, "dropout": 0.1},
        {**small, "share_depth": 3, "dropout": 0.25, "diversity": "both"},
    ]
    if suits_pretrained(problem):
        return others
    assert problem.image_shape
    depth = 2 if min(problem.image_shape[1:]) <= _MOST_SIDE_FOR_TWO_STAGES else 3
    whitened = {
        **common,
        "backbone": WHITENED,
        "optimizer": "muon",
        "learning_rate": 0.02,
        "batch_size": 128 if problem.n_rows >= _LEAST_ROWS_FOR_LARGER_BATCHES else 64,
        "heads": 2,
        "depth": depth,
        "share_depth": depth,
        "mirror_answers": augment == "shift_flip",
    }
    wide, narrow = (64, 32) if problem.image_shape[0] > 1 else (32, 16)
    return [{**whitened, "width": wide}, {**whitened, "width": narrow, "share_depth": depth - 1}, *others]


def _table_parameters(config: TreeNetConfig, problem: Problem) -> int:
    layout = DenseLayout.of(with_derived(problem, config))
    n_embeddings = 1 if config.share_depth else config.heads
    widths = [layout.embedding_width(config), *[config.width] * config.depth, problem.n_outputs]
    layers = [(d_in + 1) * d_out for d_in, d_out in pairwise(widths)]
    return n_embeddings * layout.embedding_parameters(config) + _with_all_heads(layers, config)


def _small_backbone_parameters(config: TreeNetConfig, problem: Problem) -> int:
    is_whitened = config.backbone == WHITENED
    first = config.input_shape(problem)[0]
    channels = [whitened_channels(first) if is_whitened else first, *small_widths(config.width, config.depth)]
    stages = [(9 * d_in + 2) * d_out for d_in, d_out in pairwise(channels)]  # a 3 x 3 convolution and its batch norm
    if is_whitened:
        stages = [size + (9 * d_out + 2) * d_out for size, d_out in zip(stages, channels[1:], strict=True)]
    output_layer = (channels[-1] + 1) * problem.n_outputs
    return _with_all_heads(stages, config) + config.heads * output_layer


def _with_all_heads(layer_sizes: Sequence[int], config: TreeNetConfig) -> int:
    """Add up the layers' parameters: once for those of the trunk, and once a head for the rest."""
    return sum(layer_sizes[: config.share_depth]) + config.heads * sum(layer_sizes[config.share_depth :])


def _table_layers(problem: Problem) -> Space:
    return {
        "depth": Int(1, 4),
        "share_depth": Int(0, 4, at_most="depth"),
        "width": sizes(problem, (16, 32, 64, 96, 128, 256), on_a_gpu=(384, 512)),
        "activation": Choice(("relu", "silu")),
        **embedding_space(problem),
    }


def _image_layers(problem: Problem) -> Space:
    from_scratch: dict[str, tuple[Any, ...]] = {"backbone": FROM_SCRATCH}
    may_mirror = likely_augmentation(problem) == "shift_flip"
    return {
        **backbone_space(problem, (WHITENED, SMALL)),
        "depth": Int(2, 5, when=from_scratch),
        "share_depth": Int(0, 5, at_most="depth", when=from_scratch),
        "width": replace(sizes(problem, (8, 16, 32, 48, 64), on_a_gpu=(128,)), when={"backbone": (SMALL, WHITENED)}),
        "optimizer": Choice(("muon", "adamw"), when=from_scratch),
        "mirror_answers": Choice((may_mirror,), when={"backbone": (WHITENED,)}),
        "batch_size": sizes(problem, (64, 128), on_a_gpu=(256, 512)),
    }


FAMILY = TreeNetFamily()
