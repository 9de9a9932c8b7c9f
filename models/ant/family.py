"""ANT's search space."""

from typing import TYPE_CHECKING

from treetune.inputs.problem import Problem
from treetune.models.ant.config import ANTConfig
from treetune.models.config import embedding_space
from treetune.models.family import Family
from treetune.models.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.learner import Learner


class ANTFamily(Family[ANTConfig]):
    name = "ant"
    config_type = ANTConfig
    maps_work = True

    def space(self, problem: Problem) -> Space:
        return {
            "router": Choice(("linear", "mlp")),
            "transformer": Choice(("residual", "dense", "tanh")),
            "width": Choice((16, 32, 64, 128, 256)),
            "root_depth": Int(1, 3),
            **embedding_space(),
            "dropout": Choice((0.0, 0.1, 0.25)),
            "learning_rate": Float(1e-3, 2e-2, log=True),
            "weight_decay": Float(1e-3, 1.0, log=True),
            "growth_epochs": Int(3, 20, log=True),
            "epochs": Int(20, 400, log=True),
        }

    def starters(self, problem: Problem) -> list[Params]:
        return [
            {
                "embedding": "periodic",
                "root_depth": 2,
                "learning_rate": 0.008,
                "weight_decay": 0.1,
                "epochs": 150,
            },
            {"embedding": "bins", "width": 32, "dropout": 0.1, "learning_rate": 0.005, "epochs": 50},
        ]

    def least_parameters(self, config: ANTConfig, problem: Problem) -> int:
        if config.transformer == "none":
            return len(problem.features) * problem.n_outputs
        return config.width * (len(problem.features) + config.width * (config.root_depth - 1) + problem.n_outputs)

    def learner(self, config: ANTConfig, problem: Problem) -> "Learner[ANTConfig]":
        from treetune.models.ant.learner import ANTLearner

        return ANTLearner(config, problem)
