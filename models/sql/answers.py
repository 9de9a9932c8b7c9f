"""The last steps of a query, from a model's outputs to the columns that `predict` gives."""

import math
from collections.abc import Sequence

from treetune.inputs.targets import Label, Target
from treetune.models.answers.decision import THRESHOLD_TIE, Decision
from treetune.models.outputs import SCORE_TIE
from treetune.models.sql.dialects import SqlDialect
from treetune.models.sql.literals import Lines, case, enclosed, long_sum
from treetune.models.sql.steps import Aliases, Step
from treetune.models.sql.writer import ModelSteps

_LEAST_EXPONENT = -700
"""PostgreSQL's EXP fails where the result would round to 0, and so does its division."""


def write_answers(
    model: ModelSteps,
    target: Target,
    never_negative: Sequence[bool],
    decision: Decision,
    aliases: Aliases,
    dialect: SqlDialect,
) -> tuple[list[Step], list[Lines]]:
    """Return any further steps, and the expression of each prediction and then of each probability."""
    outputs = model.outputs
    if model.meaning == "values":
        values = list(map(_value, outputs, never_negative))
        scaled = (enclosed("(", value, f") * {scale!r}") for value, scale in zip(values, target.scales, strict=False))
        return [], list(scaled) or values
    labels = [_label(label, dialect) for label in target.labels]
    if model.meaning == "log_odds":
        prediction = [f"CASE WHEN {outputs[0]} > {SCORE_TIE} THEN {labels[1]} ELSE {labels[0]} END"]
        if decision.threshold is not None:
            prediction = _by_threshold(_logistic(outputs[0], decision.positive), decision, labels)
        return [], [prediction, _logistic(outputs[0], of_class=0), _logistic(outputs[0], of_class=1)]

    if decision.threshold is not None:  # two classes have either log-odds or probabilities
        return [], [_by_threshold([outputs[decision.positive]], decision, labels), *([output] for output in outputs)]

    votes = _weighted(outputs, decision.class_weights, are_scores=model.meaning == "scores")
    steps, top = _highest(votes, aliases, dialect)
    tying = f"{top} - {SCORE_TIE}"
    winners = [f"WHEN {vote} >= {tying} THEN {label}" for vote, label in zip(votes, labels, strict=True)]
    prediction = case(winners[:-1], labels[-1])
    if model.meaning == "probabilities":
        return steps, [prediction, *([output] for output in outputs)]

    winner = aliases.claim("winner")
    weights = {
        aliases.claim(f"weight of {name}"): [
            f"CASE WHEN {score} - {top} > {_LEAST_EXPONENT} THEN EXP({score} - {top}) ELSE 0 END"
        ]
        for score, name in zip(outputs, target.output_names, strict=True)
    }
    total = aliases.claim("total weight")
    steps += [
        Step("weights", "The first class with the highest score, and exp(score).", {winner: prediction, **weights}),
        Step("weighed", "What the weights are divided by.", {total: long_sum([[weight] for weight in weights])}),
    ]
    return steps, [[winner], *([f"{weight} / {total}"] for weight in weights)]


def _by_threshold(probability: Lines, decision: Decision, labels: Sequence[str]) -> Lines:
    reaches = f" >= {decision.threshold!r} - {THRESHOLD_TIE} THEN {labels[decision.positive]}"
    return case(enclosed("WHEN ", probability, reaches), labels[1 - decision.positive])


def _weighted(outputs: list[str], class_weights: Sequence[float], are_scores: bool) -> list[str]:
    """Write what the classes are compared by. A score is the logarithm of a probability, but for a constant."""
    if not class_weights:
        return outputs
    pairs = zip(outputs, class_weights, strict=True)
    return [
        f"({output} + {math.log(weight)!r})" if are_scores else f"({output} * {weight!r})" for output, weight in pairs
    ]


def _value(output: str, is_never_negative: bool) -> Lines:
    return [f"CASE WHEN {output} < 0 THEN 0.0 ELSE {output} END" if is_never_negative else output]


def _logistic(log_odds: str, of_class: int) -> Lines:
    """Write the probability of the first or the second class, given the second one's log-odds."""
    certain = [
        f"WHEN {log_odds} > {-_LEAST_EXPONENT} THEN {of_class}",
        f"WHEN {log_odds} < {_LEAST_EXPONENT} THEN {1 - of_class}",
    ]
    return case(certain, f"1 / (1 + EXP({'-' if of_class else ''}{log_odds}))")


def _highest(values: list[str], aliases: Aliases, dialect: SqlDialect) -> tuple[list[Step], str]:
    """Find the highest of `values`, in as many rounds as the dialect needs, and return its alias with those steps."""
    steps: list[Step] = []
    size = dialect.most_compared
    while len(values) > 1:
        groups = [values[start : start + size] for start in range(0, len(values), size)]
        columns = {aliases.claim("highest"): [dialect.greatest(group) if group[1:] else group[0]] for group in groups}
        steps.append(Step(f"highest_{len(steps) + 1}", "The highest of the classes.", columns))
        values = list(columns)
    return steps, values[0]


def _label(label: Label, dialect: SqlDialect) -> str:
    if isinstance(label, str):
        return dialect.string(label)
    if isinstance(label, float):
        return f"CAST({label!r} AS {dialect.double})"
    return str(label).upper()  # a whole number, TRUE or FALSE
