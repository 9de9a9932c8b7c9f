"""The hook by which a family answers straight from what it prints, with NumPy. Loading torch takes seconds."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.answers.effects import Effects
from treetune.models.outputs import SCORE_TIE


class PrintedModel(ABC):
    """A model whose stored structure is all of it. It answers as its module does, and knows its exact reasons."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def scores(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return the classes' scores or the targets' values, for encoded rows. [N, columns] -> [N, outputs]"""

    @abstractmethod
    def effects(self, x: NDArray[Any], outputs: NDArray[np.intp], owners: NDArray[np.intp]) -> Effects:
        """Split each row's answer among the user's columns.

        Args:
            x: Encoded rows.
            outputs: Those to follow, for each row.
            owners: For each column of `x`, the user's column that it belongs to.
        """

    def predict(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return probabilities or values [N, outputs]."""
        return self.decode(self.scores(x))

    def decode(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn scores into probabilities, or hold values at their floor."""
        if self.problem.task == "regression":
            return np.where(self.problem.never_negative, np.maximum(scores, 0), scores)
        gaps = scores - scores.max(axis=1, keepdims=True)
        weights = np.exp(np.where(gaps >= -SCORE_TIE, 0, gaps))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))
