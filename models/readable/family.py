"""The readable tree's search space."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family, FamilyPick, Rival, with_count
from treetune.models.readable.config import MOST_LEAVES, MOST_SEARCHED_PENALTY, ReadableConfig
from treetune.models.readable.forms import Contender, choose_simplest
from treetune.models.settings.space import Choice, Float, Int, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner
    from treetune.models.base.printed import PrintedModel

_RELAXATION_STEPS = 300
_LEAVES_A_CLASS = 2


class ReadableFamily(Family[ReadableConfig]):
    """One hard tree whose printed rules are the model. Users know it as a form of ANT."""

    name = "readable"
    config_type = ReadableConfig
    pick = FamilyPick(
        "readable",
        "readable tree",
        manual="readable.md",
        quick_pins={"rounds": 1, "teacher_rows": 8_000},
        first_trial_time=0.4,
    )
    parent = "ant"
    keeps_monotone = True
    can_keep_structure = True
    parent_pins: ClassVar[Params] = {"transformer": "none", "router": "linear", "solver": "linear", "embedding": "none"}

    def space(self, problem: Problem) -> Space:
        epochs = _relaxation_epochs(problem)
        max_leaves = _default_max_leaves(problem)
        return {
            "max_leaves": Int(max_leaves, max_leaves),
            "penalty": Float(0.5, MOST_SEARCHED_PENALTY, log=True),
            "shrinkage": Float(1.0, 30.0, log=True),
            "sharpness": Float(3.0, 16.0, log=True),
            "teacher_rows": Choice((0, 8_000, 16_000, 32_000)),
            "learning_rate": Float(5e-3, 5e-2, log=True),
            "epochs": Int(math.ceil(epochs / 2), 3 * epochs, log=True),
            "rounds": Int(2, 60, log=True),
        }

    def starters(self, problem: Problem) -> list[Params]:
        epochs = _relaxation_epochs(problem)
        first = {"epochs": epochs, "shrinkage": 8.0 if problem.task == "classification" else 3.0}
        return [first, first | {"penalty": 1.0, "teacher_rows": 32_000 if problem.n_rows > 5_000 else 8_000}]

    def choose(self, rivals: Sequence[Rival]) -> int:
        return choose_simplest(
            [
                Contender(each.error, each.params, bool(each.metrics.get("oblique_splits")), each.row_losses)
                for each in rivals
            ]
        )

    def least_parameters(self, config: ReadableConfig, problem: Problem) -> int:
        return problem.n_outputs

    def check(self, config: ReadableConfig, problem: Problem, max_params: int | None) -> None:
        size = config.split_features + 1 + 2 * problem.n_outputs
        if max_params is not None and size > max_params:
            raise InputError(f"one split and two leaves need {size:,} parameters, and --max-params is {max_params:,}.")

    def printed(self, structure: dict[str, Any], problem: Problem) -> "PrintedModel":
        from treetune.models.readable.printed.model import PrintedTree
        from treetune.models.readable.rules import rules_from_json

        return PrintedTree(rules_from_json(structure), problem)

    def shape(self, config: ReadableConfig, figures: Mapping[str, float]) -> str:
        return with_count("readable tree", figures, "leaves")

    def learner(self, config: ReadableConfig, problem: Problem) -> "Learner[ReadableConfig]":
        from treetune.models.readable.learner import ReadableLearner

        return ReadableLearner(config, problem)


def _default_max_leaves(problem: Problem) -> int:
    """Return the usual limit, or one under which every class can have leaves of its own."""
    n_classes = problem.n_outputs if problem.task == "classification" else 0
    return min(max(ReadableConfig.max_leaves, _LEAVES_A_CLASS * n_classes), MOST_LEAVES)


def _relaxation_epochs(problem: Problem) -> int:
    """Return the epochs that give a relaxation about the same number of steps on any table."""
    return math.ceil(_RELAXATION_STEPS * ReadableConfig.batch_size / problem.n_rows)


FAMILY = ReadableFamily()
