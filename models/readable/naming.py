"""The rules in the user's column names, units and labels, as JSON. `wording` puts the same objects into words.

docs/readable.md lists the objects and their fields.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from treetune.inputs.columns import Column
from treetune.inputs.targets import Target
from treetune.models.base.notation import plus_origin
from treetune.models.readable.rules import Condition, Formula, LeafRule, Question, Rule, Rules, Summand

Json = dict[str, Any]


def named_rules(rules: Rules, columns: Sequence[Column], target: Target) -> Json:
    """Return the rules as `explain --json` gives them."""
    fills = {columns[index].name: plus_origin(fill, columns[index]) for index, fill in rules.fills}
    root = _Namer(columns, target).rule(rules.root, enumerate(rules.support, start=1))
    return {"missing_numbers": fills, "root": root}


def leaves_below(node: Json) -> list[Json]:
    """List the leaves of a named rule, yes before no. A leaf lists itself."""
    if "leaf" in node:
        return [node]
    return [*leaves_below(node["then"]), *leaves_below(node["else"])]


class _Namer:
    """Turns each part of the rules into its JSON object."""

    def __init__(self, columns: Sequence[Column], target: Target) -> None:
        self._columns = columns
        self._target = target

    def rule(self, rule: Rule, leaves: Iterator[tuple[int, int]]) -> Json:
        """Name a rule and all below it. `leaves` gives the number and the count of rows of one leaf after another."""
        if isinstance(rule, LeafRule):
            number, n_rows = next(leaves)
            return {"leaf": number, "rows": n_rows, **self._answer(rule)}
        yes = self.rule(rule.yes, leaves)
        no = self.rule(rule.no, leaves)
        return {"if": self._question(rule.question), "rows": yes["rows"] + no["rows"], "then": yes, "else": no}

    def _question(self, question: Question) -> Json:
        if question.conditions:
            return {"all": [self._condition(condition) for condition in question.conditions]}
        return {"sum": [self._summand(summand) for summand in question.summands], "at_most": question.threshold}

    def _condition(self, condition: Condition) -> Json:
        column = self._columns[condition.column]
        negated = condition.negated
        if condition.kind == "missing":
            return {"column": column.name, "op": "is not missing" if negated else "is missing"}
        if condition.kind == "at_most":
            return {"column": column.name, "op": ">" if negated else "<=", "value": plus_origin(condition.cut, column)}
        values: list[str | None] = [column.levels[code] for code in condition.codes]
        if condition.missing:
            values.append(None)
        return {"column": column.name, "op": "not in" if negated else "in", "values": values}

    def _summand(self, summand: Summand) -> Json:
        if isinstance(summand.of, Condition):
            return {"weight": summand.weight, "condition": self._condition(summand.of)}
        column = self._columns[summand.of]
        return {"weight": summand.weight, "column": column.name, "minus": column.origin}

    def _answer(self, leaf: LeafRule) -> Json:
        labels = self._target.labels
        if leaf.percents:
            classes = [{"label": labels[code], "percent": percent} for code, percent in leaf.percents]
            return {"classes": classes, "other_classes_percent": leaf.rest_percent}
        if labels:
            scores = [{"label": labels[formula.output], **self._formula(formula)} for formula in leaf.formulas]
            return {"log_odds": scores[0]} if len(labels) == 2 else {"scores": scores}
        names = self._target.names
        return {"targets": [{"name": names[formula.output], **self._formula(formula)} for formula in leaf.formulas]}

    def _formula(self, formula: Formula) -> Json:
        terms = [self._summand(summand) for summand in formula.summands]
        return {"constant": formula.bias, "terms": terms, "limits": list(formula.limits) if formula.limits else None}
