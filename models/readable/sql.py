"""The readable tree as SQL: one CASE that finds the leaf, numbered as in print, and one for each of its answers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from treetune.models.readable.rules import (
    TIE,
    Condition,
    Formula,
    LeafRule,
    Question,
    Rule,
    SplitRule,
    Summand,
    walk,
)
from treetune.models.readable.tree import ReadableTree
from treetune.models.sql.literals import Lines, amount, case, cast, enclosed, indented, number
from treetune.models.sql.steps import Step
from treetune.models.sql.writer import Meaning, ModelSteps, SqlWriter

_DEEPEST_NESTING = 5
"""Below this, the smaller side of a split comes first. SQLite's parser takes about 15 CASEs inside each other."""


class ReadableSql(SqlWriter[ReadableTree]):
    """Writes the rules in the order in which they are printed."""

    def write(self) -> ModelSteps:
        self._filled = Step("filled", "What a missing number counts as.")
        self._filled_aliases: dict[int, str] = {}
        root = self.tree.rules.root
        leaves = [rule for rule in walk(root) if isinstance(rule, LeafRule)]
        leaf = self.features.aliases.claim("leaf")
        purpose = f"The leaf of each row. A sum ties with its threshold within {TIE:.1e} of its size, as in the model."
        routed = Step("routed", purpose, {leaf: self._route(root, iter(range(1, len(leaves) + 1)), depth=0)})

        meaning = self._meaning(leaves)
        aliases = self.output_aliases(meaning)
        answered = Step("answered", "What each leaf says.")
        for alias, answers in zip(
            aliases, zip(*(self._answers(each, meaning) for each in leaves), strict=True), strict=True
        ):
            branches = [line for n, answer in enumerate(answers, 1) for line in _branch([str(n)], answer)]
            answered.columns[alias] = cast(case(branches, of=leaf), self.dialect.double)
        return ModelSteps([self._filled, routed, answered], aliases, meaning)

    def _meaning(self, leaves: Sequence[LeafRule]) -> Meaning:
        if self.problem.task == "regression":
            return "values"
        if all(leaf.percents and not leaf.formulas for leaf in leaves):
            return "probabilities"
        return "log_odds" if self.problem.n_outputs == 2 else "scores"

    def _route(self, rule: Rule, numbers: Iterator[int], depth: int) -> Lines:
        """Write the number of the leaf that a row reaches from `rule`. `numbers` gives them in the order of `walk`."""
        if isinstance(rule, LeafRule):
            return [str(next(numbers))]
        branches = []
        while isinstance(rule, SplitRule):
            question = self._question(rule.question)
            yes_numbers = [next(numbers) for _ in range(_count_leaves(rule.yes))]
            if depth < _DEEPEST_NESTING or len(yes_numbers) <= _count_leaves(rule.no):
                branches += _branch(question, self._route(rule.yes, iter(yes_numbers), depth + 1))
                rule = rule.no
            else:
                branches += _branch(enclosed("NOT (", question, ")"), self._route(rule.no, numbers, depth + 1))
                numbers = iter(yes_numbers)
                rule = rule.yes
        return case(branches, str(next(numbers)))

    def _question(self, question: Question) -> Lines:
        if not question.summands:
            first, *others = map(self._condition, question.conditions)
            return [*first, *(line for other in others for line in indented(enclosed("AND ", other)))]
        sizes = [self._size(summand) for summand in question.summands]
        slack = f"{TIE!r} * ({' + '.join(sizes)})"
        return [*self._sum(question.summands), *indented([f"<= {amount(question.threshold)}", f"+ {slack}"])]

    def _condition(self, condition: Condition) -> Lines:
        column = condition.column
        if condition.kind == "missing":
            return self.features.is_missing(column, condition.negated)
        if condition.kind == "at_most":
            return self.features.is_at_most(column, condition.cut, condition.negated, self._number(column))
        return self.features.is_among(column, condition.codes, condition.missing, condition.negated)

    def _number(self, column: int) -> str:
        """Return the alias of a column of numbers with its gaps filled."""
        if column not in self._filled_aliases:
            value = self.features.value(column)
            fill = np.float32(dict(self.tree.rules.fills).get(column, 0.0))
            alias = self.features.aliases.claim(value.strip('"'), " (filled)")
            self._filled.columns[alias] = [f"COALESCE({value}, {number(float(fill))})"]
            self._filled_aliases[column] = alias
        return self._filled_aliases[column]

    def _sum(self, summands: Sequence[Summand], bias: float | None = None) -> Lines:
        lines = [] if bias is None else [amount(bias)]
        for summand in summands:
            sign = "- " if summand.weight < 0 else "+ "
            term = self._unsigned(summand)
            lines += indented(enclosed(sign, term)) if lines else enclosed(sign.removeprefix("+ "), term)
        return lines

    def _unsigned(self, summand: Summand) -> Lines:
        weight = amount(abs(summand.weight))
        if isinstance(summand.of, Condition):
            return enclosed("CASE WHEN ", self._condition(summand.of), f" THEN {weight} ELSE 0 END")
        return [self._number(summand.of) if weight == "1" else f"{weight} * {self._number(summand.of)}"]

    def _size(self, summand: Summand) -> str:
        term = " ".join(line.strip() for line in self._unsigned(summand))
        return term if isinstance(summand.of, Condition) else f"ABS({term})"

    def _answers(self, leaf: LeafRule, meaning: Meaning) -> list[Lines]:
        """Write the leaf's answer for each of the outputs."""
        if leaf.formulas or not leaf.percents:
            listed = {formula.output: self._formula(formula) for formula in leaf.formulas}
            scores = [listed.get(output, ["0"]) for output in range(self.problem.n_outputs)]
            if meaning != "log_odds":
                return scores
            return [[*scores[1], *enclosed("- (", scores[0], ")")] if 0 in listed else scores[1]]
        percents = self._percents(leaf)
        if meaning == "probabilities":
            return [[number(round(percent / math.fsum(percents), 15))] for percent in percents]
        if meaning == "log_odds":
            return [[amount(math.log(percents[1]) - math.log(percents[0]))]]
        return [[amount(math.log(percent))] for percent in percents]

    def _percents(self, leaf: LeafRule) -> list[float]:
        listed = dict(leaf.percents)
        n_outputs = self.problem.n_outputs
        unlisted = leaf.rest_percent / (n_outputs - len(listed)) if leaf.rest_percent else 1.0  # 1 is a score of 0
        return [listed.get(output, unlisted) for output in range(n_outputs)]

    def _formula(self, formula: Formula) -> Lines:
        lines = self._sum(formula.summands, formula.bias)
        if not formula.limits:
            return lines
        return self.dialect.clipped(lines, *map(amount, formula.limits))


def _branch(condition: Lines, result: Lines) -> Lines:
    if len(result) == 1:
        return enclosed("WHEN ", condition, f" THEN {result[0]}")
    return [*enclosed("WHEN ", condition, " THEN"), *indented(result)]


def _count_leaves(rule: Rule) -> int:
    return sum(isinstance(below, LeafRule) for below in walk(rule))
