"""The finished tree as plain data. The module that predicts and the text that people read are both made from it.

Columns, categories and outputs are given by their places, and numbers are as the input matrix holds them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

TIE = 2.0**-23
"""Inputs are float32. A sum that exceeds its threshold by this share of its terms' size counts as equal to it."""


@dataclass(frozen=True)
class Condition:
    """A number is at most `cut`, a category is among `codes` or (with `missing`) is missing, or a cell is missing."""

    column: int
    kind: Literal["at_most", "among", "missing"]
    negated: bool = False
    cut: float = 0.0
    codes: tuple[int, ...] = ()
    missing: bool = False


@dataclass(frozen=True)
class Summand:
    weight: float
    of: int | Condition
    """A column's number, or a condition counted as 1 or 0."""


@dataclass(frozen=True)
class Question:
    """Whether all `conditions` hold or, if there are none, whether the summands come to at most `threshold`."""

    conditions: tuple[Condition, ...] = ()
    summands: tuple[Summand, ...] = ()
    threshold: float = 0.0


@dataclass(frozen=True)
class Formula:
    output: int
    bias: float
    summands: tuple[Summand, ...] = ()
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Answer:
    """A formula for each target, or for some classes' scores with 0 for the others; or the classes' percentages."""

    formulas: tuple[Formula, ...] = ()
    percents: tuple[tuple[int, float], ...] = ()
    rest_percent: float = 0.0
    """Shared equally by the classes that `percents` leaves out."""


@dataclass(frozen=True)
class Fork:
    question: Question
    yes: "Rule"
    no: "Rule"


Rule = Fork | Answer


@dataclass(frozen=True)
class Rules:
    root: Rule
    fills: tuple[tuple[int, float], ...]
    """What a missing cell counts as, for each column of numbers that the rules use."""
    support: tuple[int, ...] = ()
    """The training rows that reach each leaf, in the order of `walk`."""


def walk(rule: Rule) -> Iterator[Rule]:
    """Each before its children, and yes before no."""
    yield rule
    if isinstance(rule, Fork):
        yield from walk(rule.yes)
        yield from walk(rule.no)


def inputs_of(root: Rule) -> list[int | Condition]:
    """Every number and condition that the rules look at, once each."""
    found: list[int | Condition] = []
    for rule in walk(root):
        if isinstance(rule, Fork):
            found += [*rule.question.conditions, *(summand.of for summand in rule.question.summands)]
        else:
            found += [summand.of for formula in rule.formulas for summand in formula.summands]
    return list(dict.fromkeys(found))


def rules_from_json(fields: dict[str, Any]) -> Rules:
    """The inverse of `dataclasses.asdict`."""
    return Rules(_rule(fields["root"]), tuple(map(tuple, fields["fills"])), tuple(fields["support"]))


def _rule(fields: dict[str, Any]) -> Rule:
    if "question" in fields:
        asked = fields["question"]
        question = Question(tuple(map(_condition, asked["conditions"])), _summands(asked), asked["threshold"])
        return Fork(question, _rule(fields["yes"]), _rule(fields["no"]))
    formulas = tuple(
        Formula(formula["output"], formula["bias"], _summands(formula), formula["limits"] and tuple(formula["limits"]))
        for formula in fields["formulas"]
    )
    return Answer(formulas, tuple(map(tuple, fields["percents"])), fields["rest_percent"])


def _summands(fields: dict[str, Any]) -> tuple[Summand, ...]:
    return tuple(
        Summand(summand["weight"], of if isinstance(of := summand["of"], int) else _condition(of))
        for summand in fields["summands"]
    )


def _condition(fields: dict[str, Any]) -> Condition:
    return Condition(**{**fields, "codes": tuple(fields["codes"])})
