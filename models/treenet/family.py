"""TreeNet's settings and search space."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.config import EmbeddingConfig, embedding_space, require_positive, require_within
from treetune.models.dense_layout import DenseLayout
from treetune.models.family import Family
from treetune.models.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.learner import Learner

LossName = Literal["independent", "score_averaged", "probability_averaged", "mcl", "cmcl"]
Diversity = Literal["random_starts", "bagging", "both"]

_NEED_CLASSES = ("probability_averaged", "cmcl")
_AVERAGED = ("score_averaged", "probability_averaged")


@dataclass(frozen=True, kw_only=True)
class TreeNetConfig(EmbeddingConfig):
    heads: int = 4
    depth: int = 3
    share_depth: int = 1
    """How many of the `depth` hidden layers all heads share. With 0 the heads are an ordinary ensemble."""
    width: int = 128
    dropout: float = 0.0
    loss: LossName = "independent"
    k: int = 1
    beta: float = 0.75
    warm_up: float = 0.4
    diversity: Diversity = "random_starts"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "heads", "depth", "width", "k", "beta")
        require_within(self, 0, 64, "share_depth", "depth")
        require_within(self, 0, 0.95, "dropout", "warm_up")


class TreeNetFamily(Family[TreeNetConfig]):
    name = "treenet"
    config_type = TreeNetConfig
    has_heads = True

    def space(self, problem: Problem) -> Space:
        losses = [n for n in get_args(LossName) if problem.task == "classification" or n not in _NEED_CLASSES]
        specialists: dict[str, tuple[Any, ...]] = {"loss": ("mcl", "cmcl")}
        return {
            "heads": Int(2, 8),
            "depth": Int(1, 4),
            "share_depth": Int(0, 4, at_most="depth"),
            "width": Choice((16, 32, 64, 128, 256)),
            "loss": Choice(tuple(losses)),
            "k": Int(1, 8, at_most="heads", when=specialists),
            "warm_up": Float(0.1, 0.6, when=specialists),
            "beta": Float(0.25, 1.25, when={"loss": ("cmcl",)}),
            "diversity": Choice(get_args(Diversity), when={"loss": ("independent", "mcl", "cmcl")}),
            **embedding_space(),
            "dropout": Choice((0.0, 0.1, 0.25)),
            "learning_rate": Float(1e-3, 2e-2, log=True),
            "weight_decay": Float(1e-3, 1.0, log=True),
            "epochs": Int(20, 400, log=True),
        }

    def starters(self, problem: Problem) -> list[Params]:
        return [
            {
                "embedding": "periodic",
                "frequency": 0.3,
                "learning_rate": 0.008,
                "weight_decay": 0.1,
                "epochs": 150,
            },
            {"embedding": "bins", "depth": 2, "dropout": 0.1, "learning_rate": 0.004, "epochs": 40},
            {
                "embedding": "none",
                "share_depth": 2,
                "learning_rate": 0.01,
                "weight_decay": 0.1,
                "epochs": 300,
            },
            {"embedding": "periodic", "frequency": 2.0, "learning_rate": 0.005, "epochs": 100},
            {"embedding": "periodic", "loss": "mcl", "k": 2, "learning_rate": 0.005, "epochs": 100},
        ]

    def least_parameters(self, config: TreeNetConfig, problem: Problem) -> int:
        layout = DenseLayout.of(problem)
        embeddings = layout.embedding_parameters(config) * (1 if config.share_depth else config.heads)
        sizes = [layout.embedding_width(config), *[config.width] * config.depth, problem.n_outputs]
        return embeddings + sum(
            (sizes[layer] + 1) * sizes[layer + 1] * (1 if layer < config.share_depth else config.heads)
            for layer in range(config.depth + 1)
        )

    def check(self, config: TreeNetConfig, problem: Problem, max_params: int | None) -> None:
        if config.share_depth > config.depth:
            raise InputError(f"share_depth ({config.share_depth}) is more than depth ({config.depth}).")
        if config.k > config.heads:
            raise InputError(f"k ({config.k}) is more than heads ({config.heads}).")
        if problem.task == "regression" and config.loss in _NEED_CLASSES:
            raise InputError(f"the loss {config.loss} needs classes. Use independent, score_averaged or mcl.")
        if config.loss in _AVERAGED and config.diversity != "random_starts":
            raise InputError(f"bagging weighs each head's own loss, and {config.loss} has none.")
        super().check(config, problem, max_params)

    def learner(self, config: TreeNetConfig, problem: Problem) -> "Learner[TreeNetConfig]":
        from treetune.models.treenet.learner import TreeNetLearner

        return TreeNetLearner(config, problem)
