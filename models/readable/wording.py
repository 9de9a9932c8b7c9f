"""Named rules as lines of text, which a person can follow and a program can parse."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal

from treetune.models.explanation import counted
from treetune.models.readable.naming import Json, leaves_below

_KEYWORDS = {"and", "else", "if", "in", "is", "missing", "not"}
_INDENT = "  "


def rule_lines(rules: Json) -> list[str]:
    """Write the whole tree as nested ifs."""
    return list(_indented(_lines(rules["root"])))


def reading_notes(rules: Json) -> list[str]:
    """Say what the lines leave unsaid, for each form that occurs in them."""
    text = "\n".join(rule_lines(rules))
    leaves = leaves_below(rules["root"])
    fills = [f"{_name(name)} = {_number(fill)}" for name, fill in rules["missing_numbers"].items()]
    notes = []
    if fills:
        notes.append(f'Except in the test "is missing", a missing number counts as: {", ".join(fills)}.')
    if "{" in text:
        notes.append("A missing category is in a set only if the set lists `missing`. A new category is in no set.")
    if "[" in text:
        notes.append("A test in [brackets] counts as 1 if it holds, and as 0 if not.")
    if any("log_odds" in leaf for leaf in leaves):
        notes.append("Log-odds of x mean a probability of 1 / (1 + exp(-x)).")
    if any("scores" in leaf for leaf in leaves):
        notes.append("A class with no score has the score 0. Probabilities are in proportion to exp(score).")
    return notes


def question_text(question: Json) -> str:
    """Write what a split asks."""
    if "all" in question:
        return " and ".join(map(_condition, question["all"]))
    return f"{_sum(question['sum'])} <= {_number(question['at_most'])}"


def answer_lines(leaf: Json) -> list[str]:
    """Write what a leaf answers: one line of percentages, or a line for each formula."""
    if "classes" in leaf:
        return [_percentages(leaf)]
    if "targets" in leaf:
        return [f"{_name(target['name'])} = {_formula(target)}" for target in leaf["targets"]]
    if "scores" in leaf:
        return [f"score of {_label(score)} = {_formula(score)}" for score in leaf["scores"]]
    return [f"log-odds of {_label(leaf['log_odds'])} = {_formula(leaf['log_odds'])}"]


def _lines(node: Json, opening: str = "if") -> Iterator[str]:
    if "leaf" in node:
        yield from _leaf_lines(node)
        return
    yield f"{opening} {question_text(node['if'])}:"
    yield from _indented(_lines(node["then"]))
    if "leaf" in node["else"]:
        yield "else:"
        yield from _indented(_lines(node["else"]))
    else:
        yield from _lines(node["else"], "else if")


def _leaf_lines(leaf: Json) -> list[str]:
    heading = f"leaf {leaf['leaf']} ({counted(leaf['rows'], 'row')}):"
    answers = answer_lines(leaf)
    if len(answers) == 1:
        return [f"{heading} {answers[0]}"]
    return [heading, *_indented(answers)]


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def _percentages(leaf: Json) -> str:
    parts = [f"{_label(listed)} {_number(listed['percent'])}%" for listed in leaf["classes"]]
    if leaf["other_classes_percent"]:
        parts.append(f"the other classes share {_number(leaf['other_classes_percent'])}% equally")
    return ", ".join(parts)


def _formula(formula: Json) -> str:
    text = _sum(formula["terms"], start=_number(formula["constant"]))
    if not formula["limits"]:
        return text
    low, high = formula["limits"]
    return f"{text}, kept from {_number(low)} to {_number(high)}"


def _sum(terms: list[Json], start: str = "") -> str:
    text = start
    for term in terms:
        weight = term["weight"]
        if text:
            text += " - " if weight < 0 else " + "
        elif weight < 0:
            text = "-"
        if abs(weight) != 1:
            text += f"{_number(abs(weight))} * "
        text += _term_without_weight(term)
    return text


def _term_without_weight(term: Json) -> str:
    if "condition" in term:
        return f"[{_condition(term['condition'])}]"
    origin = term["minus"]
    if origin:
        return f"({_name(term['column'])} {'-' if origin > 0 else '+'} {_number(abs(origin))})"
    return _name(term["column"])


def _condition(condition: Json) -> str:
    start = f"{_name(condition['column'])} {condition['op']}"
    if "values" in condition:
        values = ", ".join("missing" if value is None else _quoted(value) for value in condition["values"])
        return f"{start} {{{values}}}"
    if "value" in condition:
        return f"{start} {_number(condition['value'])}"
    return start


def _label(of_class: Json) -> str:
    return _quoted(str(of_class["label"]))


def _name(name: str) -> str:
    """Write a name bare if it is one plain word, and otherwise between backticks with JSON's escapes."""
    if name.isidentifier() and name.isprintable() and name not in _KEYWORDS:
        return name
    escaped = _quoted(name)[1:-1].replace('\\"', '"').replace("`", "\\u0060")
    return f"`{escaped}`"


def _quoted(text: str) -> str:
    """Write a JSON string that cannot steer a terminal."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in quoted)


def _number(value: float) -> str:
    """Write a number without trailing zeros, and with an exponent only if it is very small or very large."""
    if value and not 1e-6 <= abs(value) < 1e15:
        return repr(value)
    return format(Decimal(repr(value + 0.0)).normalize(), "f")  # adding zero turns -0.0 into 0.0
