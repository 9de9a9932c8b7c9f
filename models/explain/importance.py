"""The permutation importance of a table's columns, as an explanation shows it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from treetune.models.explain.subject import Subject
from treetune.models.explanation import Explanation, Share, Table, counted, short_number

Importance = Mapping[str, Any]
"""JSON with the `metric`, the number of `rows`, the `error`, and each column's rise of it or None in `rises`."""

MOST_LISTED_COLUMNS = 20
_LEAST_LISTED_SHARE = 0.005
_FEW_ROWS = 300
_METRIC_WORDS = {"log_loss": "log loss", "rmse": "RMSE"}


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
        "error": _mean_of_known([importance["error"] for importance in importances], weights),
        "rises": [_mean_of_known(rises, weights) for rises in rises_by_column],
    }


def _mean_of_known(values: Sequence[float | None], weights: Sequence[float]) -> float | None:
    known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
    if not known:
        return None
    return statistics.fmean([value for value, _ in known], [weight for _, weight in known])


def with_importance(explanation: Explanation, subject: Subject, importance: Importance, is_stored: bool) -> Explanation:
    """Add a table of the most important columns, and the figures of all.

    Args:
        explanation: Of the whole model.
        subject: That model.
        importance: What to show.
        is_stored: Whether it was measured by the search, on validation rows, and not on a table that the user gave.
    """
    features = zip(subject.problem.features, importance["rises"], strict=True)
    rises = [(feature.name, rise) for feature, rise in features if rise is not None]
    rises.sort(key=lambda pair: -pair[1])
    total = sum(max(rise, 0) for _, rise in rises) or 1
    listed = [(name, rise) for name, rise in rises[:MOST_LISTED_COLUMNS] if rise > _LEAST_LISTED_SHARE * total]
    table = Table(
        "Permutation importance",
        ("Column", "Share", f"Rise in {_METRIC_WORDS[importance['metric']]}"),
        tuple((name, Share(rise / total), rise) for name, rise in listed),
        _note(subject, importance, is_stored, n_measured=len(rises), n_listed=len(listed)),
    )
    figures = {**explanation.figures, "importance": {**importance, "rises": dict(rises)}}
    return replace(explanation, tables=(*explanation.tables, table), figures=figures)


def _note(subject: Subject, importance: Importance, is_stored: bool, n_measured: int, n_listed: int) -> str:
    metric = _METRIC_WORDS[importance["metric"]]
    error = short_number(importance["error"])
    rows = f"{importance['rows']:,} {'validation' if is_stored else 'given'} rows"
    n_unmeasured = len(subject.problem.features) - n_measured
    sentences = [f"How far {metric} rises, from {error}, when one column is shuffled among {rows}."]
    if len(subject.members) > 1 and is_stored:
        sentences.append("It is the weighted mean over the members, each on rows that it did not train on.")
    if n_measured > n_listed:
        sentences.append(f"{counted(n_measured - n_listed, 'column adds', 'columns add')} less or nothing.")
    if n_unmeasured:
        sentences.append(f"The search had no time to measure the {n_unmeasured:,} least relevant columns.")
    if importance["rows"] < _FEW_ROWS:
        sentences.append("On so few rows, the small shares are mostly noise.")
    if is_stored:
        sentences.append("`--measure DATA` measures the whole model on a table of yours.")
    return " ".join(sentences)
