"""The rules as tensor operations.

Every split and every output of a leaf is a sparse sum: a few of the row's term values, each times one of the tree's
numbers. All splits are evaluated at once, and one matrix product finds the leaf whose path they agree with.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.readable.rules import TIE, Formula, LeafRule, Question, Rule, Rules, SplitRule, Summand, walk
from treetune.models.readable.term_values import TermValues
from treetune.models.training.neural_tree import NeuralTree

_YES = 1
_NO = -1

_SparseSum = list[tuple[int, int]]
"""For the bias and then each summand, the index of its term value and that of its number. The number 0 is a zero."""


class ReadableTree(NeuralTree):
    """The module that follows the rules. It gives the classes' scores, or the targets in the user's units.

    It takes rows as the dataset holds them. Its one parameter, `numbers`, holds each weight, threshold and leaf value.

    Args:
        rules: The tree.
        problem: The task and the columns.
    """

    split_inputs: Tensor
    """[splits, summands]: indices of term values."""
    split_numbers: Tensor
    """[splits, summands]: indices of the numbers that multiply them."""
    leaf_inputs: Tensor
    """[leaves, outputs * summands]"""
    leaf_numbers: Tensor
    """[leaves, outputs, summands]"""
    limits: Tensor
    """[leaves, outputs, 2]: the least and the greatest value."""
    turns: Tensor
    """[splits, leaves]: 1 where the path to a leaf needs a yes, -1 where it needs a no, and 0 off the path."""
    n_yeses: Tensor
    """[leaves]: how many yeses each path needs."""

    def __init__(self, rules: Rules, problem: Problem) -> None:
        super().__init__()
        self.rules = rules
        self.task = problem.task
        self.inputs = TermValues(rules, problem)
        splits = [rule for rule in walk(rules.root) if isinstance(rule, SplitRule)]
        leaves = [rule for rule in walk(rules.root) if isinstance(rule, LeafRule)]

        builder = _SumBuilder(self.inputs)
        split_sums = [builder.add_question(split.question) for split in splits]
        leaf_sums = [output for leaf in leaves for output in builder.add_leaf(leaf, problem.n_outputs)]
        self.numbers = nn.Parameter(torch.tensor(builder.numbers, dtype=torch.float64), requires_grad=False)

        split_indices = _padded(split_sums or [[]])  # a lone leaf gets one empty split, so that no tensor is empty
        leaf_indices = _padded(leaf_sums).unflatten(0, (len(leaves), -1))
        turns = _turns(rules.root, len(split_indices), len(leaves))
        buffers = {
            "split_inputs": split_indices[..., 0],
            "split_numbers": split_indices[..., 1],
            "leaf_inputs": leaf_indices[..., 0].flatten(1),
            "leaf_numbers": leaf_indices[..., 1],
            "limits": _limits(leaves, problem.n_outputs),
            "turns": turns,
            "n_yeses": turns.clamp(min=0).sum(0),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.contiguous(), persistent=False)

    @property
    def n_leaves(self) -> int:
        return len(self.n_yeses)

    def structure(self) -> dict[str, Any]:
        return asdict(self.rules)

    def forward(self, x: Tensor) -> Tensor:
        """Return the answer of each row's leaf. [B, columns] -> [B, outputs]"""
        values = self.inputs(x)
        numbers = self._zero_and_numbers()
        leaf = self._route(values, numbers)
        weights = numbers[self.leaf_numbers[leaf]]
        limits = self.limits[leaf]
        outputs = (values.gather(1, self.leaf_inputs[leaf]).reshape(weights.shape) * weights).sum(2)
        return torch.minimum(torch.maximum(outputs, limits[..., 0]), limits[..., 1])

    def leaf_of(self, x: Tensor) -> Tensor:
        """Return the index of each row's leaf, in the order of `walk`. [B, columns] -> [B]"""
        return self._route(self.inputs(x), self._zero_and_numbers())

    def answers_of(self, x: Tensor) -> Tensor:
        """Say whether each split's question holds, wherever the row goes. [B, columns] -> [B, splits]"""
        return self._answers(self.inputs(x), self._zero_and_numbers())

    def count_rows(self, chunks: Iterable[Tensor]) -> tuple[int, ...]:
        """Count the rows that reach each leaf. Each chunk is [B, columns]."""
        leaves = torch.cat([self.leaf_of(x) for x in chunks])
        return tuple(leaves.bincount(minlength=self.n_leaves).tolist())

    def _zero_and_numbers(self) -> Tensor:
        return F.pad(self.numbers, (1, 0))

    def _answers(self, values: Tensor, numbers: Tensor) -> Tensor:
        summands = values[:, self.split_inputs] * numbers[self.split_numbers]  # [B, splits, threshold and terms]
        return summands.sum(2) <= TIE * summands[..., 1:].abs().sum(2)

    def _route(self, values: Tensor, numbers: Tensor) -> Tensor:
        yes = self._answers(values, numbers)
        return (yes.float() @ self.turns - self.n_yeses).argmax(1)  # 0 for the leaf whose every turn is taken


class _SumBuilder:
    """Writes questions and leaves as sparse sums, and collects their numbers in the order in which they are stored."""

    def __init__(self, term_values: TermValues) -> None:
        self.numbers: list[float] = []
        self._term_values = term_values

    def add_question(self, question: Question) -> _SparseSum:
        """Return a sum that is at most 0 where the answer is yes."""
        # All conditions hold if the count of those that fail is at most 0.
        failures = [Summand(1.0, replace(each, negated=not each.negated)) for each in question.conditions]
        return self._add(-question.threshold, question.summands or failures)

    def add_leaf(self, leaf: LeafRule, n_outputs: int) -> list[_SparseSum]:
        """Return a sum for each output. The logarithm of a percentage serves as its class's score."""
        formulas = leaf.formulas or [Formula(code, math.log(percent)) for code, percent in leaf.percents]
        listed = {formula.output: self._add(formula.bias, formula.summands) for formula in formulas}
        unlisted: _SparseSum = []
        if leaf.rest_percent:
            unlisted = self._add(math.log(leaf.rest_percent / (n_outputs - len(listed))))
        return [listed.get(output, unlisted) for output in range(n_outputs)]

    def _add(self, bias: float, summands: Sequence[Summand] = ()) -> _SparseSum:
        terms = [TermValues.CONSTANT, *(self._term_values.index_of(summand.of) for summand in summands)]
        first_number = 1 + len(self.numbers)
        self.numbers += [bias, *(summand.weight for summand in summands)]
        return [(term, number) for number, term in enumerate(terms, start=first_number)]


def _padded(sums: list[_SparseSum]) -> Tensor:
    """Return [sums, summands, 2], in which short sums are filled up with zeros."""
    width = max(2, *map(len, sums))
    # With many classes, most of a leaf's sums are one and the same object.
    distinct = {id(summands): summands for summands in sums}
    places = {identity: place for place, identity in enumerate(distinct)}
    padded = torch.tensor([summands + [(0, 0)] * (width - len(summands)) for summands in distinct.values()])
    return padded[torch.tensor([places[id(summands)] for summands in sums])]


def _limits(leaves: list[LeafRule], n_outputs: int) -> Tensor:
    limits = torch.tensor([-math.inf, math.inf], dtype=torch.float64).repeat(len(leaves), n_outputs, 1)
    for index, leaf in enumerate(leaves):
        for formula in leaf.formulas:
            if formula.limits:
                limits[index, formula.output] = torch.tensor(formula.limits, dtype=torch.float64)
    return limits


def _turns(root: Rule, n_splits: int, n_leaves: int) -> Tensor:
    turns = torch.zeros(n_splits, n_leaves)
    for leaf, path in enumerate(_paths(root)):
        for split, turn in path:
            turns[split, leaf] = turn
    return turns


def _paths(rule: Rule, index: int = 0) -> Iterator[list[tuple[int, int]]]:
    """Yield for each leaf the splits above it, by index, each with its turn. `index` is that of `rule`."""
    if isinstance(rule, LeafRule):
        yield []
        return
    n_splits_on_yes_side = sum(isinstance(below, SplitRule) for below in walk(rule.yes))
    for path in _paths(rule.yes, index + 1):
        yield [(index, _YES), *path]
    for path in _paths(rule.no, index + 1 + n_splits_on_yes_side):
        yield [(index, _NO), *path]
