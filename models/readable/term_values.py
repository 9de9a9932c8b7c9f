"""The first layer of the readable tree's module: the value of everything that a weight can multiply."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.readable.rules import Condition, Rules, inputs_of


class TermValues(nn.Module):
    """[B, columns] to [B, terms] in float64: a 1, each column's number, each condition, and each one's negation.

    The conditions are whether each column is missing, then the rules' cuts, then their sets of categories.

    Args:
        rules: Give the conditions, and what a missing number counts as.
        problem: Gives each column's number of categories.
    """

    CONSTANT = 0
    """The index of the 1."""

    fills: Tensor
    """[columns]: what a missing cell becomes. For a category it is the code after the last."""
    cut_columns: Tensor
    cuts: Tensor
    set_columns: Tensor
    set_offsets: Tensor
    """[sets]: where the code 0 of each lies in `members`."""
    members: Tensor
    """For one set after another, 1 or 0 for a new category (whose code is -1), each known one, and a missing one."""

    def __init__(self, rules: Rules, problem: Problem) -> None:
        super().__init__()
        n_categories = [feature.n_categories for feature in problem.features]
        used = _plain_conditions(rules)
        missing = [Condition(column, "missing") for column in range(len(n_categories))]
        self._cut_conditions = [condition for condition in used if condition.kind == "at_most"]
        self._set_conditions = [condition for condition in used if condition.kind == "among"]
        conditions = [*missing, *self._cut_conditions, *self._set_conditions]
        self._condition_indices = {condition: index for index, condition in enumerate(conditions)}

        number_fills = dict(rules.fills)
        fills = [size or number_fills.get(column, 0.0) for column, size in enumerate(n_categories)]
        set_offsets = []
        members: list[bool] = []
        for condition in self._set_conditions:
            set_offsets.append(len(members) + 1)
            known = [code in condition.codes for code in range(n_categories[condition.column])]
            members += [False, *known, condition.missing]

        buffers = {
            "fills": torch.tensor(fills, dtype=torch.float32),
            "cut_columns": torch.tensor([condition.column for condition in self._cut_conditions], dtype=torch.long),
            "cuts": torch.tensor([condition.cut for condition in self._cut_conditions], dtype=torch.float32),
            "set_columns": torch.tensor([condition.column for condition in self._set_conditions], dtype=torch.long),
            "set_offsets": torch.tensor(set_offsets, dtype=torch.long),
            "members": torch.tensor(members, dtype=torch.float32),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def index_of(self, term: int | Condition) -> int:
        """Return where a column's number, or a condition, lies in the output."""
        if isinstance(term, int):
            return 1 + term
        index = 1 + len(self.fills) + self._condition_indices[replace(term, negated=False)]
        return index + len(self._condition_indices) if term.negated else index

    def forward(self, x: Tensor) -> Tensor:
        """Return the value of every term in each row."""
        filled = torch.where(x.isnan(), self.fills, x)
        flags = [x.isnan().float()]
        if self._cut_conditions:
            flags.append((filled[:, self.cut_columns] <= self.cuts).float())
        if self._set_conditions:
            flags.append(self.members[filled[:, self.set_columns].long() + self.set_offsets])
        holds = torch.cat(flags, 1)
        return torch.cat([torch.ones_like(x[:, :1]), filled, holds, 1 - holds], 1).double()


def _plain_conditions(rules: Rules) -> list[Condition]:
    """List the rules' conditions without their negation, once each."""
    conditions = [term for term in inputs_of(rules.root) if isinstance(term, Condition)]
    return list(dict.fromkeys(replace(condition, negated=False) for condition in conditions))
