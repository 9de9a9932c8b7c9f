"""Puts what was learned about features and bins in terms of the user's columns, cuts and categories."""

from treetune.models.readable.learning.binning import (
    FIRST_CATEGORY_BIN,
    MISSING_BIN,
    OTHER_BIN,
    BinCondition,
    BinnedData,
    Index,
    Term,
)
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, ObliqueSplit, Split
from treetune.models.readable.rules import Condition, Question, Summand


def as_question(split: Split, rows: Index, data: BinnedData) -> Question:
    """Return what a split asks of the `rows` that reach it. It must not be inverted, and a lone weight must be 1."""
    if isinstance(split, ObliqueSplit):
        return _oblique_question(split, data)
    conditions = [_as_condition(condition, data) for condition in _needed_conditions(split, rows, data)]
    return Question(tuple(sorted(conditions, key=lambda condition: (condition.column, condition.cut))))


def as_summand(weight: float, term: Term, data: BinnedData) -> Summand:
    """Return a weighted term as the rules hold it."""
    if isinstance(term, BinCondition):
        return Summand(weight, _as_condition(term, data))
    return Summand(weight, data.features[term].column)


def _oblique_question(split: ObliqueSplit, data: BinnedData) -> Question:
    first = split.terms[0]
    if len(split.terms) == 1 and isinstance(first, int):
        return Question((Condition(data.features[first].column, "at_most", cut=split.threshold),))
    summands = tuple(as_summand(weight, term, data) for weight, term in zip(split.weights, split.terms, strict=True))
    return Question(summands=summands, threshold=split.threshold)


def _needed_conditions(split: ConjunctiveSplit, rows: Index, data: BinnedData) -> list[BinCondition]:
    """Leave out each condition that the others imply on these rows, as the splits above may have brought about."""
    needed = list(split.conditions)
    for condition in split.conditions:
        others = ConjunctiveSplit(tuple(other for other in needed if other is not condition))
        if data.holds(condition, rows)[others.holds(data, rows)].all():
            needed.remove(condition)
    return needed


def _as_condition(condition: BinCondition, data: BinnedData) -> Condition:
    feature = data.features[condition.feature]
    holds = condition.holds
    if feature.kind == "missing":  # the cells that are present lie in the first bin
        return Condition(feature.column, "missing", negated=bool(holds[0]))
    if feature.kind == "number":
        last_bin_below_cut = int((holds == holds[0]).sum()) - 1
        return Condition(feature.column, "at_most", negated=not holds[0], cut=feature.cuts[last_bin_below_cut])
    listed = holds != holds[OTHER_BIN]
    codes = [code for index, code in enumerate(feature.codes) if listed[FIRST_CATEGORY_BIN + index]]
    return Condition(
        feature.column,
        "among",
        negated=bool(holds[OTHER_BIN]),
        codes=tuple(sorted(codes)),
        missing=bool(listed[MISSING_BIN]),
    )
