"""The rules in the user's column names, units and labels, as JSON. `wording` puts the same objects into words."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from treetune.inputs.columns import Column
from treetune.inputs.targets import Target
from treetune.models.readable.rules import Answer, Condition, Formula, Question, Rule, Rules, Summand

Json = dict[str, Any]


def named_rules(rules: Rules, columns: Sequence[Column], target: Target) -> Json:
    naming = _Naming(columns, target)
    return {
        "missing_numbers": {columns[place].name: _plus_origin(fill, columns[place]) for place, fill in rules.fills},
        "root": naming.rule(rules.root, enumerate(rules.support, start=1)),
    }


def leaves_below(node: Json) -> list[Json]:
    return [node] if "leaf" in node else [*leaves_below(node["then"]), *leaves_below(node["else"])]


class _Naming:
    def __init__(self, columns: Sequence[Column], target: Target) -> None:
        self._columns, self._target = columns, target

    def rule(self, rule: Rule, leaves: Iterator[tuple[int, int]]) -> Json:
        if isinstance(rule, Answer):
            number, n_rows = next(leaves)
            return {"leaf": number, "rows": n_rows, **self._answer(rule)}
        yes, no = self.rule(rule.yes, leaves), self.rule(rule.no, leaves)
        return {"if": self._question(rule.question), "rows": yes["rows"] + no["rows"], "then": yes, "else": no}

    def _question(self, question: Question) -> Json:
        if question.conditions:
            return {"all": [self._condition(condition) for condition in question.conditions]}
        return {"sum": [self._summand(summand) for summand in question.summands], "at_most": question.threshold}

    def _condition(self, condition: Condition) -> Json:
        column, negated = self._columns[condition.column], condition.negated
        if condition.kind == "missing":
            return {"column": column.name, "op": "is not missing" if negated else "is missing"}
        if condition.kind == "at_most":
            return {"column": column.name, "op": ">" if negated else "<=", "value": _plus_origin(condition.cut, column)}
        values = [*(column.levels[code] for code in condition.codes), *([None] if condition.missing else [])]
        return {"column": column.name, "op": "not in" if negated else "in", "values": values}

    def _summand(self, summand: Summand) -> Json:
        if isinstance(summand.of, Condition):
            return {"weight": summand.weight, "condition": self._condition(summand.of)}
        column = self._columns[summand.of]
        return {"weight": summand.weight, "column": column.name, "minus": column.origin}

    def _answer(self, answer: Answer) -> Json:
        labels = self._target.labels
        if answer.percents:
            classes = [{"label": labels[code], "percent": percent} for code, percent in answer.percents]
            return {"classes": classes, "other_classes_percent": answer.rest_percent}
        if labels:
            scores = [{"label": labels[f.output], **self._formula(f)} for f in answer.formulas]
            return {"log_odds": scores[0]} if len(labels) == 2 else {"scores": scores}
        return {"targets": [{"name": self._target.names[f.output], **self._formula(f)} for f in answer.formulas]}

    def _formula(self, formula: Formula) -> Json:
        terms = [self._summand(summand) for summand in formula.summands]
        return {"constant": formula.bias, "terms": terms, "limits": formula.limits and list(formula.limits)}


def _plus_origin(number: float, column: Column) -> float:
    return float(Decimal(repr(number)) + Decimal(repr(column.origin)))
