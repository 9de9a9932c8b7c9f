"""A sum of oblivious trees, each of which is a hard DNDT with one cut on each of its inputs."""

from typing import Any

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.training.neural_tree import NeuralTree


class GrownForest(NeuralTree):
    """Trees of one depth, whose leaves' scores are added up.

    A question asks whether an input lies above a cut. The trees share their questions, so each is answered once.

    Args:
        n_trees: How many trees there are.
        depth: How many questions each asks. The answer to the first is the lowest bit of a leaf's number.
        n_questions: How many distinct questions there are.
        n_scores: The width of a leaf: one for each class or target, but of two classes only the second's log odds.
        task: `classification` or `regression`.
        shrinkage: The rate that it was grown at, which its leaves already include.

    Attributes:
        inputs: The input that each question reads, [questions].
        cuts: Its cut, [questions].
        questions: Which questions each tree asks, [depth, trees].
        weight: The leaves' scores, [trees, leaves, scores].
    """

    inputs: Tensor
    questions: Tensor
    first_leaves: Tensor

    def __init__(self, n_trees: int, depth: int, n_questions: int, n_scores: int, task: Task, shrinkage: float) -> None:
        super().__init__()
        self.task = task
        self.shrinkage = shrinkage
        self.cuts = nn.Parameter(torch.zeros(n_questions))
        self.weight = nn.Parameter(torch.zeros(n_trees, 2**depth, n_scores))
        self.bias = nn.Parameter(torch.zeros(n_scores))
        self.register_buffer("inputs", torch.zeros(n_questions, dtype=torch.int32))
        self.register_buffer("questions", torch.zeros(depth, n_trees, dtype=torch.int32))
        first_leaves = torch.arange(n_trees, dtype=torch.int32)[:, None] * 2**depth
        self.register_buffer("first_leaves", first_leaves, persistent=False)

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return len(self.weight)

    @property
    def n_leaves(self) -> int:
        """The number of leaves of all trees together."""
        return self.n_trees * self.weight.shape[1]

    def structure(self) -> dict[str, Any]:
        return {
            "n_trees": self.n_trees,
            "depth": len(self.questions),
            "n_questions": len(self.cuts),
            "n_scores": len(self.bias),
            "shrinkage": self.shrinkage,
        }

    def leaves(self, x: Tensor) -> Tensor:
        """Return the leaf that each row reaches in each tree. [B, inputs] -> [trees, B]"""
        answers = (x.T.contiguous().index_select(0, self.inputs) > self.cuts[:, None]).int()
        leaves = answers.index_select(0, self.questions[0])
        for level in range(1, len(self.questions)):
            leaves.add_(answers.index_select(0, self.questions[level]), alpha=2**level)
        return leaves

    def tree_scores(self, x: Tensor) -> Tensor:
        """Return what each tree adds. [B, inputs] -> [trees, B, scores]"""
        reached = (self.leaves(x) + self.first_leaves).flatten()
        n_scores = len(self.bias)
        table = self.weight.flatten() if n_scores == 1 else self.weight.flatten(0, 1)  # a vector is read far faster
        return table.index_select(0, reached).view(self.n_trees, -1, n_scores)

    def forward(self, x: Tensor) -> Tensor:
        """Return class scores or predicted values. [B, inputs] -> [B, outputs]"""
        scores = self.tree_scores(x).sum(0) + self.bias
        if self.task == "classification" and len(self.bias) == 1:
            return torch.cat([-scores, scores], 1) / 2
        return scores
