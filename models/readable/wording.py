"""Named rules as lines of text, which a person can follow and a program can parse."""

import json
from collections.abc import Iterator
from decimal import Decimal

from treetune.models.explanation import counted
from treetune.models.readable.naming import Json, leaves_below

_KEYWORDS = {"and", "else", "if", "in", "is", "missing", "not"}
_INDENT = "  "


def rule_lines(rules: Json) -> list[str]:
    return [_INDENT + line for line in _lines(rules["root"])]


def reading_notes(rules: Json) -> list[str]:
    """What the lines leave unsaid."""
    lines, leaves = "\n".join(rule_lines(rules)), leaves_below(rules["root"])
    notes = []
    if fills := ", ".join(f"{name_text(name)} = {_number(fill)}" for name, fill in rules["missing_numbers"].items()):
        notes.append(f'Except in the test "is missing", a missing number counts as: {fills}.')
    if "{" in lines:
        notes.append("A missing category is in a set only if the set lists `missing`. A new category is in no set.")
    if "[" in lines:
        notes.append("A test in [brackets] counts as 1 if it holds, and as 0 if not.")
    if any("log_odds" in leaf for leaf in leaves):
        notes.append("Log-odds of x mean a probability of 1 / (1 + exp(-x)).")
    if any("scores" in leaf for leaf in leaves):
        notes.append("A class with no score has the score 0. Probabilities are in proportion to exp(score).")
    return notes


def _lines(node: Json, opening: str = "if") -> Iterator[str]:
    if "leaf" in node:
        heading, answers = f"leaf {node['leaf']} ({counted(node['rows'], 'row')}):", answer_lines(node)
        yield from [f"{heading} {answers[0]}"] if len(answers) == 1 else [heading, *(_INDENT + a for a in answers)]
        return
    yield f"{opening} {question_text(node['if'])}:"
    yield from (_INDENT + line for line in _lines(node["then"]))
    if "leaf" in node["else"]:
        yield from ["else:", *(_INDENT + line for line in _lines(node["else"]))]
    else:
        yield from _lines(node["else"], "else if")


def question_text(question: Json) -> str:
    if "all" in question:
        return " and ".join(map(_condition, question["all"]))
    return f"{_sum(question['sum'])} <= {_number(question['at_most'])}"


def answer_lines(leaf: Json) -> list[str]:
    if "classes" in leaf:
        parts = [f"{_quoted(str(given['label']))} {_number(given['percent'])}%" for given in leaf["classes"]]
        rest = leaf["other_classes_percent"]
        return [", ".join([*parts, *([f"the other classes share {_number(rest)}% equally"] if rest else [])])]
    if "targets" in leaf:
        return [f"{name_text(target['name'])} = {_formula(target)}" for target in leaf["targets"]]
    what, scores = ("score", leaf["scores"]) if "scores" in leaf else ("log-odds", [leaf["log_odds"]])
    return [f"{what} of {_quoted(str(score['label']))} = {_formula(score)}" for score in scores]


def _formula(formula: Json) -> str:
    text, limits = _sum(formula["terms"], _number(formula["constant"])), formula["limits"]
    return f"{text}, kept from {_number(limits[0])} to {_number(limits[1])}" if limits else text


def _sum(terms: list[Json], text: str = "") -> str:
    for term in terms:
        if "condition" in term:
            value = f"[{_condition(term['condition'])}]"
        elif origin := term["minus"]:
            value = f"({name_text(term['column'])} {'-' if origin > 0 else '+'} {_number(abs(origin))})"
        else:
            value = name_text(term["column"])
        weight = term["weight"]
        sign = (" - " if weight < 0 else " + ") if text else "-" * (weight < 0)
        text += sign + (value if abs(weight) == 1 else f"{_number(abs(weight))} * {value}")
    return text


def _condition(condition: Json) -> str:
    start = f"{name_text(condition['column'])} {condition['op']}"
    if "values" in condition:
        values = ("missing" if value is None else _quoted(value) for value in condition["values"])
        return f"{start} {{{', '.join(values)}}}"
    return f"{start} {_number(condition['value'])}" if "value" in condition else start


def name_text(name: str) -> str:
    """Bare if it is one plain word; otherwise between backticks, with JSON's escapes."""
    if name.isidentifier() and name.isprintable() and name not in _KEYWORDS:
        return name
    return "`" + _quoted(name)[1:-1].replace('\\"', '"').replace("`", "\\u0060") + "`"


def _quoted(text: str) -> str:
    """A JSON string that cannot steer a terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in json.dumps(text, ensure_ascii=False))


def _number(value: float) -> str:
    plain = not value or 1e-6 <= abs(value) < 1e15
    return format(Decimal(repr(value + 0.0)).normalize(), "f") if plain else repr(value)
