"""Columns that give the target away, alone or by a formula."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import listing
from treetune.inputs.problem import Problem
from treetune.inputs.schema import TableSchema

_GIVES_TARGET_AWAY = 0.98
_ROWS = 2000
_LEAST_ROWS = 30
_MOST_TERMS = 5
_SPARE_STEPS = 3  # a column that is merely like the target may be taken first
_UNEXPLAINED = 1e-5  # of the variance, which allows for rounding
_REMEDY = "If it is not known at prediction time, leave it out with --column '{}=ignored'."


def leak_warnings(schema: TableSchema, problem: Problem, x: NDArray[Any], y: NDArray[Any]) -> list[str]:
    """Warn of each column that tells the target alone or, failing that, of a few whose sum or product is the target."""
    alone = [
        f"Column {feature.name!r} gives the target away almost alone. {_REMEDY.format(column.name)}"
        for feature, column in zip(problem.features, schema.sources, strict=True)
        if feature.relevance >= _GIVES_TARGET_AWAY
    ]
    if alone or problem.task != "regression":
        return alone
    rows = slice(None, None, max(1, len(y) // _ROWS))
    places = [place for place, column in enumerate(schema.sources) if column.kind == "number"]
    places = [place for place in places if not problem.features[place].n_categories]
    used = schema.used
    sources = schema.sources
    numbers = x[rows][:, places] + np.array([used[place].origin for place in places])
    warnings = []
    for name, target in zip(schema.target.names, y[rows].T, strict=True):
        formula, terms = _formula(numbers, target)
        if terms:
            columns = [sources[places[term]].name for term in sorted(terms)]
            warnings.append(
                f"The target {name!r} is {formula} of {listing([*map(repr, columns)])}, which so give it away. "
                f"Check each of them. {_REMEDY.format(columns[0])}"
            )
    return warnings


def _formula(numbers: NDArray[np.float64], target: NDArray[np.float64]) -> tuple[str, list[int]]:
    if terms := _exact_terms(np.nan_to_num(numbers), target):
        return "a sum or a difference", terms
    rows = target > 0
    logarithms = np.log(np.where(numbers[rows] > 0, numbers[rows], 1))
    return "a product or a ratio", _exact_terms(logarithms, np.log(target[rows]))


def _exact_terms(columns: NDArray[np.float64], target: NDArray[np.float64]) -> list[int]:
    """Find a few columns of which the target is a linear function, by forward selection and then pruning."""
    if len(target) < _LEAST_ROWS or not target.std() or not columns.size:
        return []
    columns = (columns - columns.mean(axis=0)) / np.where(columns.std(axis=0) > 0, columns.std(axis=0), 1)
    target = (target - target.mean()) / target.std()

    def is_exact(terms: list[int]) -> bool:
        weights = np.linalg.lstsq(columns[:, terms], target)[0]
        return bool(np.square(target - columns[:, terms] @ weights).mean() < _UNEXPLAINED)

    chosen: list[int] = []
    left = columns.copy()
    for _ in range(min(_MOST_TERMS + _SPARE_STEPS, columns.shape[1])):
        sizes = np.einsum("ij,ij->j", left, left)
        best = int((np.square(target @ left) / np.where(sizes > 1e-6, sizes, np.inf)).argmax())
        chosen.append(best)
        if is_exact(chosen):
            for term in list(chosen):
                others = [other for other in chosen if other != term]
                chosen = others if others and is_exact(others) else chosen
            return chosen if len(chosen) <= _MOST_TERMS else []
        left -= np.outer(left[:, best], left[:, best] @ left / max(sizes[best], 1e-6))
    return []
