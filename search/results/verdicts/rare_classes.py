"""Whether a model's labels miss most rows of a rare class, which its error may hardly show."""

import numpy as np

from treetune.inputs.errors import listing
from treetune.inputs.problem import Problem
from treetune.models.answers.decision import Decision
from treetune.models.metrics import Array

_RARE = 0.4  # of an even share
_LEAST_ROWS = 5
_LISTED_CLASSES = 5


def missed_class_warnings(problem: Problem, y: Array, predicted: Array, decision: Decision) -> list[str]:
    """Name the rare classes of whose validation rows the best pick finds fewer than half."""
    if problem.task != "classification":
        return []
    counts = np.bincount(y, minlength=problem.n_outputs)
    found = np.bincount(y[decision.labels(predicted) == y], minlength=problem.n_outputs)
    is_rare = (counts >= _LEAST_ROWS) & (counts < _RARE * len(y) / problem.n_outputs)
    missed = [
        f"{problem.outputs[code]!r} ({found[code]:,} of {counts[code]:,} found)"
        for code in np.flatnonzero(is_rare & (found < counts / 2))
    ]
    if not missed:
        return []
    remedy = "To find more, at the price of false alarms, search with --metric balanced_accuracy"
    if problem.n_outputs == 2:
        remedy += " or a higher --cost-ratio, or give predict a --threshold"
    return [f"The best pick misses most validation rows of a rare class: {listing(missed, _LISTED_CLASSES)}. {remedy}."]
