"""Named rules as lines of text, which a person can follow and a program can parse."""

from collections.abc import Iterable, Iterator

from treetune.models.base.notation import name_text, number_text, quoted
from treetune.models.explanation import counted
from treetune.models.readable.naming import Json, leaves_below

_INDENT = "  "


def rule_lines(rules: Json) -> list[str]:
    """Write the whole tree as nested ifs."""
    return list(_indented(_lines(rules["root"])))


def reading_notes(rules: Json) -> list[str]:
    """Say what the lines leave unsaid, for each form that occurs in them."""
    text = "\n".join(rule_lines(rules))
    leaves = leaves_below(rules["root"])
    fills = [f"{name_text(name)} = {number_text(fill)}" for name, fill in rules["missing_numbers"].items()]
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
    return f"{_sum(question['sum'])} <= {number_text(question['at_most'])}"


def answer_lines(leaf: Json) -> list[str]:
    """Write what a leaf answers: one line of percentages, or a line for each formula."""
    if "classes" in leaf:
        return [_percentages(leaf)]
    if "targets" in leaf:
        return [f"{name_text(target['name'])} = {_formula(target)}" for target in leaf["targets"]]
    if "scores" in leaf:
        return [f"score of {_label(score)} = {_formula(score)}" for score in leaf["scores"]]
    return [f"log-odds of {_label(leaf['log_odds'])} = {_formula(leaf['log_odds'])}"]


def term_lines(leaf: Json) -> list[str]:
    """Write a leaf's one formula with a line for each term. A leaf of several formulas, or of none, gives no lines."""
    formulas = leaf.get("targets") or leaf.get("scores") or [leaf.get("log_odds")]
    if len(formulas) > 1 or not formulas[0]:
        return []
    (line,) = answer_lines(leaf)
    terms = [_sum([term], start=" ").strip() for term in formulas[0]["terms"]]
    if not terms:
        return []
    opening, _, ending = line.rpartition(" ".join(terms))
    return [opening.rstrip(), *terms[:-1], terms[-1] + ending]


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
    parts = [f"{_label(listed)} {number_text(listed['percent'])}%" for listed in leaf["classes"]]
    if leaf["other_classes_percent"]:
        parts.append(f"the other classes share {number_text(leaf['other_classes_percent'])}% equally")
    return ", ".join(parts)


def _formula(formula: Json) -> str:
    text = _sum(formula["terms"], start=number_text(formula["constant"]))
    if not formula["limits"]:
        return text
    low, high = formula["limits"]
    return f"{text}, kept from {number_text(low)} to {number_text(high)}"


def _sum(terms: list[Json], start: str = "") -> str:
    text = start
    for term in terms:
        weight = term["weight"]
        if text:
            text += " - " if weight < 0 else " + "
        elif weight < 0:
            text = "-"
        if abs(weight) != 1:
            text += f"{number_text(abs(weight))} * "
        text += _term_without_weight(term)
    return text


def _term_without_weight(term: Json) -> str:
    if "condition" in term:
        return f"[{_condition(term['condition'])}]"
    origin = term["minus"]
    if origin:
        return f"({name_text(term['column'])} {'-' if origin > 0 else '+'} {number_text(abs(origin))})"
    return name_text(term["column"])


def _condition(condition: Json) -> str:
    start = f"{name_text(condition['column'])} {condition['op']}"
    if "values" in condition:
        values = ", ".join("missing" if value is None else quoted(value) for value in condition["values"])
        return f"{start} {{{values}}}"
    if "value" in condition:
        return f"{start} {number_text(condition['value'])}"
    return start


def _label(of_class: Json) -> str:
    return quoted(str(of_class["label"]))
