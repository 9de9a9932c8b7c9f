"""The hook by which a family writes its models as SQL."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from treetune.inputs.problem import Problem
from treetune.models.sql.features import Features
from treetune.models.sql.steps import Step

TreeT = TypeVar("TreeT")

Meaning = Literal["values", "log_odds", "scores", "probabilities"]


@dataclass(frozen=True)
class ModelSteps:
    """The model's own part of a query.

    Args:
        steps: They follow those that read the cells.
        outputs: The aliases of their results, in double precision.
        meaning: What those are: each target's value, the second of two classes' log-odds, or each class's score or
            probability.
    """

    steps: list[Step]
    outputs: list[str]
    meaning: Meaning


class SqlWriter(ABC, Generic[TreeT]):
    """Writes the steps from a model's inputs to its outputs.

    Args:
        tree: The trained module, which takes rows as the dataset holds them.
        problem: The task and the names of the outputs.
        features: Words the conditions, and gives out aliases.
    """

    def __init__(self, tree: TreeT, problem: Problem, features: Features) -> None:
        self.tree = tree
        self.problem = problem
        self.features = features
        self.dialect = features.dialect

    @abstractmethod
    def write(self) -> ModelSteps:
        """Return the steps."""

    def output_aliases(self, meaning: Meaning) -> list[str]:
        """Claim a name for each of the outputs."""
        if meaning == "log_odds":
            return [self.features.aliases.claim(f"log-odds of {self.problem.outputs[1]}")]
        word = {"values": "value", "scores": "score", "probabilities": "probability"}[meaning]
        return [self.features.aliases.claim(f"{word} of {name}") for name in self.problem.outputs]
