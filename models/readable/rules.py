"""The finished tree as plain data. The module that predicts and the text that people read are both made from it.

Columns, categories and outputs are given by their indices, and numbers are as the input matrix holds them. The names
of the fields are the keys of a stored model's JSON.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

TIE = 2.0**-23
"""Inputs are float32. A sum that exceeds its threshold by this share of its terms' size counts as equal to it."""


@dataclass(frozen=True)
class Condition:
    """A yes or no about one column.

    It asks whether a number is at most `cut`, whether a category is among `codes` (or, with `missing`, is missing), or
    whether a cell is missing.
    """

    column: int
    kind: Literal["at_most", "among", "missing"]
    negated: bool = False
    cut: float = 0.0
    codes: tuple[int, ...] = ()
    missing: bool = False


@dataclass(frozen=True)
class Summand:
    """One weighted term of a sum."""

    weight: float
    of: int | Condition
    """The number in the column with this index, or a condition counted as 1 or 0."""


@dataclass(frozen=True)
class Question:
    """Whether all `conditions` hold or, if there are none, whether the summands come to at most `threshold`."""

    conditions: tuple[Condition, ...] = ()
    summands: tuple[Summand, ...] = ()
    threshold: float = 0.0


@dataclass(frozen=True)
class Formula:
    """One target or one class's score: a bias plus summands, clipped to `limits`."""

    output: int
    bias: float
    summands: tuple[Summand, ...] = ()
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class LeafRule:
    """A formula for each target, or for some classes' scores with 0 for the others; or the classes' percentages."""

    formulas: tuple[Formula, ...] = ()
    percents: tuple[tuple[int, float], ...] = ()
    """Classes, each with its percentage."""
    rest_percent: float = 0.0
    """Shared equally by the classes that `percents` leaves out."""

    @property
    def summands(self) -> list[Summand]:
        """Those of one formula after another."""
        return [summand for formula in self.formulas for summand in formula.summands]


@dataclass(frozen=True)
class SplitRule:
    """A question, and the rule to follow after each answer."""

    question: Question
    yes: "Rule"
    no: "Rule"


Rule = SplitRule | LeafRule


@dataclass(frozen=True)
class Rules:
    """A whole readable tree."""

    root: Rule
    fills: tuple[tuple[int, float], ...]
    """Each column of numbers that the rules use, with what a missing cell counts as."""
    support: tuple[int, ...] = ()
    """How many training rows reach each leaf, in the order of `walk`."""
    notes: tuple[str, ...] = ()
    """Sentences on how this tree was chosen, such as what plain splits would have cost."""
    centres: tuple[tuple[float, ...], ...] = ()
    """For each leaf, the mean among its training rows of what each of its summands multiplies."""


def walk(rule: Rule) -> Iterator[Rule]:
    """Yield each rule before its children, and yes before no."""
    yield rule
    if isinstance(rule, SplitRule):
        yield from walk(rule.yes)
        yield from walk(rule.no)


def column_of(term: int | Condition) -> int:
    """Return the column that a number or a condition reads."""
    return term.column if isinstance(term, Condition) else term


def inputs_of(root: Rule) -> list[int | Condition]:
    """List every number and condition that the rules look at, once each."""
    found: list[int | Condition] = []
    for rule in walk(root):
        if isinstance(rule, SplitRule):
            found += rule.question.conditions
            found += [summand.of for summand in rule.question.summands]
        else:
            found += [summand.of for summand in rule.summands]
    return list(dict.fromkeys(found))


def rules_from_json(fields: dict[str, Any]) -> Rules:
    """Rebuild the rules that `dataclasses.asdict` turned into `fields`."""
    fills = tuple((column, fill) for column, fill in fields["fills"])
    centres = tuple(map(tuple, fields.get("centres", ())))
    return Rules(_rule(fields["root"]), fills, tuple(fields["support"]), tuple(fields.get("notes", ())), centres)


def _rule(fields: dict[str, Any]) -> Rule:
    if "question" in fields:
        return SplitRule(_question(fields["question"]), _rule(fields["yes"]), _rule(fields["no"]))
    percents = tuple((code, percent) for code, percent in fields["percents"])
    return LeafRule(tuple(map(_formula, fields["formulas"])), percents, fields["rest_percent"])


def _question(fields: dict[str, Any]) -> Question:
    conditions = tuple(map(_condition, fields["conditions"]))
    return Question(conditions, tuple(map(_summand, fields["summands"])), fields["threshold"])


def _formula(fields: dict[str, Any]) -> Formula:
    limits = tuple(fields["limits"]) if fields["limits"] else None
    return Formula(fields["output"], fields["bias"], tuple(map(_summand, fields["summands"])), limits)


def _summand(fields: dict[str, Any]) -> Summand:
    of = fields["of"]
    return Summand(fields["weight"], of if isinstance(of, int) else _condition(of))


def _condition(fields: dict[str, Any]) -> Condition:
    return Condition(**{**fields, "codes": tuple(fields["codes"])})
