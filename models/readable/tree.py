"""The rules as tensor operations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.readable.rules import (
    TIE,
    Answer,
    Condition,
    Fork,
    Formula,
    Rule,
    Rules,
    Summand,
    inputs_of,
    walk,
)
from treetune.models.tabular.encoders import Encoder
from treetune.models.training.neural_tree import NeuralTree


class Unscaled(Encoder):
    """The rules are in the user's units, so nothing is fitted."""

    keeps_units = True
    worth_caching = False

    def fit(self, training: Examples) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        return x


class ReadableTree(NeuralTree):
    """Takes rows as the dataset holds them, and gives the classes' scores or the targets in the user's units.

    Its one parameter holds each weight, threshold and leaf value of the rules.
    """

    split_inputs: Tensor
    split_numbers: Tensor
    leaf_inputs: Tensor
    leaf_numbers: Tensor
    limits: Tensor
    turns: Tensor
    n_yeses: Tensor

    def __init__(self, rules: Rules, problem: Problem) -> None:
        super().__init__()
        self.rules, self.task = rules, problem.task
        self.inputs = _Inputs(rules, problem)
        forks = [rule for rule in walk(rules.root) if isinstance(rule, Fork)]
        answers = [rule for rule in walk(rules.root) if isinstance(rule, Answer)]
        sums = _Sums(self.inputs)
        # All conditions hold if the count of those that fail is at most 0.
        splits = [
            sums.add(
                -fork.question.threshold,
                fork.question.summands
                or [Summand(1.0, replace(held, negated=not held.negated)) for held in fork.question.conditions],
            )
            for fork in forks
        ]
        outputs = [output for answer in answers for output in _outputs(answer, problem.n_outputs, sums)]
        self.numbers = nn.Parameter(torch.tensor(sums.numbers, dtype=torch.float64), requires_grad=False)

        limits = torch.tensor([-math.inf, math.inf], dtype=torch.float64).repeat(len(answers), problem.n_outputs, 1)
        turns = torch.zeros(max(len(forks), 1), len(answers))
        for leaf, (answer, path) in enumerate(zip(answers, _paths(rules.root), strict=True)):
            for fork, turn in path:
                turns[fork, leaf] = turn
            for formula in answer.formulas:
                if formula.limits:
                    limits[leaf, formula.output] = torch.tensor(formula.limits, dtype=torch.float64)
        split_table, leaf_table = _padded(splits or [[]]), _padded(outputs).unflatten(0, (len(answers), -1))
        for name, buffer in {
            "split_inputs": split_table[..., 0],
            "split_numbers": split_table[..., 1],
            "leaf_inputs": leaf_table[..., 0].flatten(1),
            "leaf_numbers": leaf_table[..., 1],
            "limits": limits,
            "turns": turns,
            "n_yeses": turns.clamp(min=0).sum(0),
        }.items():
            self.register_buffer(name, buffer.contiguous(), persistent=False)

    @property
    def n_leaves(self) -> int:
        return len(self.n_yeses)

    def structure(self) -> dict[str, Any]:
        return asdict(self.rules)

    def forward(self, x: Tensor) -> Tensor:
        values, numbers = self.inputs(x), nn.functional.pad(self.numbers, (1, 0))
        leaf = self._route(values, numbers)
        weights, limits = numbers[self.leaf_numbers[leaf]], self.limits[leaf]
        outputs = (values.gather(1, self.leaf_inputs[leaf]).reshape(weights.shape) * weights).sum(2)
        return torch.minimum(torch.maximum(outputs, limits[..., 0]), limits[..., 1])

    def leaf_of(self, x: Tensor) -> Tensor:
        """[B]: counted in the order of `walk`."""
        return self._route(self.inputs(x), nn.functional.pad(self.numbers, (1, 0)))

    def _route(self, values: Tensor, numbers: Tensor) -> Tensor:
        terms = values[:, self.split_inputs] * numbers[self.split_numbers]  # [B, splits, threshold and terms]
        yes = terms.sum(2) <= TIE * terms[..., 1:].abs().sum(2)
        return (yes.float() @ self.turns - self.n_yeses).argmax(1)  # 0 for the leaf whose every turn is taken


class _Inputs(nn.Module):
    """[B, columns] to float64: a 1, each column's number, each condition, and each condition's negation."""

    fills: Tensor
    cut_columns: Tensor
    cuts: Tensor
    set_columns: Tensor
    set_offsets: Tensor
    members: Tensor

    def __init__(self, rules: Rules, problem: Problem) -> None:
        super().__init__()
        sizes, fills = [feature.n_categories for feature in problem.features], dict(rules.fills)
        used = list(dict.fromkeys(replace(c, negated=False) for c in inputs_of(rules.root) if isinstance(c, Condition)))
        self._with_cuts = [condition for condition in used if condition.kind == "at_most"]
        self._with_sets = [condition for condition in used if condition.kind == "among"]
        gaps = [Condition(column, "missing") for column in range(len(sizes))]
        self._places = {condition: n for n, condition in enumerate([*gaps, *self._with_cuts, *self._with_sets])}
        offsets: list[int] = []
        members: list[bool] = []
        for condition in self._with_sets:  # a column's slots: new, then its categories, then missing
            offsets.append(len(members) + 1)
            members += [False, *(code in condition.codes for code in range(sizes[condition.column])), condition.missing]
        for name, (values, dtype) in {
            "fills": ([size or fills.get(column, 0.0) for column, size in enumerate(sizes)], torch.float32),
            "cut_columns": ([condition.column for condition in self._with_cuts], torch.long),
            "cuts": ([condition.cut for condition in self._with_cuts], torch.float32),
            "set_columns": ([condition.column for condition in self._with_sets], torch.long),
            "set_offsets": (offsets, torch.long),
            "members": (members, torch.float32),
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    def place(self, of: int | Condition) -> int:
        if isinstance(of, int):
            return 1 + of
        return 1 + len(self.fills) + self._places[replace(of, negated=False)] + of.negated * len(self._places)

    def forward(self, x: Tensor) -> Tensor:
        filled, flags = torch.where(x.isnan(), self.fills, x), [x.isnan().float()]
        if self._with_cuts:
            flags.append((filled[:, self.cut_columns] <= self.cuts).float())
        if self._with_sets:
            flags.append(self.members[filled[:, self.set_columns].long() + self.set_offsets])
        held = torch.cat(flags, 1)
        return torch.cat([torch.ones_like(x[:, :1]), filled, held, 1 - held], 1).double()


_Sum = list[tuple[int, int]]
"""For each term, the place of its input and that of its weight. The weights' place 0 holds a zero."""


class _Sums:
    def __init__(self, inputs: _Inputs) -> None:
        self.numbers: list[float] = []
        self._inputs = inputs

    def add(self, bias: float, summands: Sequence[Summand] = ()) -> _Sum:
        places = [0, *(self._inputs.place(summand.of) for summand in summands)]
        first = 1 + len(self.numbers)
        self.numbers += [bias, *(summand.weight for summand in summands)]
        return [(place, first + n) for n, place in enumerate(places)]


def _outputs(answer: Answer, n_outputs: int, sums: _Sums) -> list[_Sum]:
    formulas = answer.formulas or [Formula(code, math.log(percent)) for code, percent in answer.percents]
    own = {formula.output: sums.add(formula.bias, formula.summands) for formula in formulas}
    rest = sums.add(math.log(answer.rest_percent / (n_outputs - len(own)))) if answer.rest_percent else []
    return [own.get(output, rest) for output in range(n_outputs)]


def _padded(sums: list[_Sum]) -> Tensor:
    width = max(2, *map(len, sums))
    return torch.tensor([terms + [(0, 0)] * (width - len(terms)) for terms in sums])


def _paths(rule: Rule, number: int = 0) -> Iterator[list[tuple[int, int]]]:
    """For each leaf: the forks above it, by number, with 1 for yes and -1 for no."""
    if isinstance(rule, Answer):
        yield []
        return
    after_yes = number + 1 + sum(isinstance(below, Fork) for below in walk(rule.yes))
    yield from ([(number, 1), *path] for path in _paths(rule.yes, number + 1))
    yield from ([(number, -1), *path] for path in _paths(rule.no, after_yes))
