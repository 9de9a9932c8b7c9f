"""The permutation importance of a table's columns, as an explanation shows it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from treetune.inputs.schema import TableSchema
from treetune.models.base.notation import name_text
from treetune.models.explain.lookup import used_columns
from treetune.models.explain.subject import Subject
from treetune.models.explanation import Explanation, Share, Table, counted, short_number
from treetune.models.metrics import error_name

Importance = Mapping[str, Any]
"""JSON with the `metric`, the number of `rows`, the `error`, and each column's rise of it or None in `rises`."""

_FEW_ROWS = 300


def mean_importance(subject: Subject) -> Importance | None:
    """Average the members' stored importances by their weight, or return None if some trial has none.

    The folds of a trial that were measured stand for all its folds.
    """
    importances: list[Importance] = []
    weights: list[float] = []
    n_rows = 0
    for numbers in subject.trials():
        folds = [subject.members[number] for number in numbers]
        measured = [fold.figures["importance"] for fold in folds if fold.figures.get("importance")]
        if not measured:
            return None
        trial_share = sum(fold.share for fold in folds)
        importances += measured
        weights += [trial_share / len(measured)] * len(measured)
        n_rows = max(n_rows, sum(importance["rows"] for importance in measured))  # trials share rows, folds do not

    rises_by_column = zip(*(importance["rises"] for importance in importances), strict=True)
    return {
        "metric": importances[0]["metric"],
        "rows": n_rows,
        "was_fitted": any(importance.get("was_fitted") for importance in importances),
        "error": _mean_of_known([importance["error"] for importance in importances], weights),
        "rises": [_mean_of_known(rises, weights) for rises in rises_by_column],
    }


def _mean_of_known(values: Sequence[float | None], weights: Sequence[float]) -> float | None:
    known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
    if not known:
        return None
    return statistics.fmean([value for value, _ in known], [weight for _, weight in known])


def with_importance(explanation: Explanation, subject: Subject, importance: Importance, is_stored: bool) -> Explanation:
    """Add a table of every column that the model uses, the most important first.

    Args:
        explanation: Of the whole model.
        subject: That model.
        importance: What to show.
        is_stored: Whether it was measured by the search, on validation rows, and not on a table that the user gave.
    """
    features = subject.problem.features
    names = _shuffled_names(subject)
    all_rises = importance["rises"]
    used = sorted({place for member in subject.members for place in used_columns(member.model, subject.problem)})
    rises = [(names[place], all_rises[place]) for place in used if all_rises[place] is not None]
    rises.sort(key=lambda pair: -pair[1])
    unmeasured = [names[place] for place in used if all_rises[place] is None]
    unused = [names[place] for place, feature in enumerate(features) if place not in used and not feature.holds_codes]
    total = sum(max(rise, 0) for _, rise in rises) or 1
    table = Table(
        "Permutation importance",
        ("Column", "Share", f"Rise in {error_name(importance['metric'])}"),
        tuple((name, Share(max(rise, 0) / total), rise) for name, rise in rises),
        _note(subject, importance, is_stored, unmeasured, len(unused)),
    )
    named = {**importance, "rises": dict(rises) | dict.fromkeys(unused, 0.0), "unmeasured": unmeasured}
    figures = {**explanation.figures, "importance": named}
    return replace(explanation, tables=(*explanation.tables, table), figures=figures)


def _shuffled_names(subject: Subject) -> list[str]:
    """Name what is shuffled for each feature. With a text's length go its words, and so the whole column."""
    schema = cast(TableSchema, subject.schema)
    pairs = zip(schema.sources, schema.used, strict=True)
    return [source.name if source.kind == "text" else feature.name for source, feature in pairs]


def _note(subject: Subject, importance: Importance, is_stored: bool, unmeasured: Sequence[str], n_unused: int) -> str:
    metric = error_name(importance["metric"])
    error = short_number(importance["error"])
    rows = f"{importance['rows']:,} {'validation' if is_stored else 'given'} rows"
    if importance.get("was_fitted"):
        rows = f"{importance['rows']:,} of the rows that the model was fitted on"
    sentences = [f"How far {metric} rises, from {error}, when one column is shuffled among {rows}."]
    if len(subject.members) > 1 and is_stored:
        sentences.append("It is the weighted mean over the members, each on rows that it did not train on.")
    if n_unused:
        sentences.append(f"The model does not use {counted(n_unused, 'other column')}.")
    if unmeasured:
        names = ", ".join(map(name_text, unmeasured))
        sentences.append(f"The model also uses these, which the search had no time to measure: {names}.")
    if importance["rows"] < _FEW_ROWS:
        sentences.append("On so few rows, the small shares are mostly noise.")
    if is_stored:
        sentences.append("`--measure DATA` measures the whole model on a table of yours.")
    return " ".join(sentences)
