"""Local search for one node's split, among splits of both kinds."""

import numpy as np

from treetune.models.readable.learning.splits import conjunctive, oblique
from treetune.models.readable.learning.splits.kinds import ConjunctiveSplit, Split
from treetune.models.readable.learning.splits.reduced_problem import ReducedProblem


def best_split(current: Split, reduced: ReducedProblem, rng: np.random.Generator, *, from_scratch: bool) -> Split:
    """Return the cheapest of `current`, its neighbours and, with `from_scratch`, splits built from nothing.

    Of equals, `current` itself is returned.
    """
    candidates = [current]
    if isinstance(current, ConjunctiveSplit):
        candidates += conjunctive.neighbours(current, reduced)
    else:
        candidates += oblique.neighbours(current, reduced, rng)
    if from_scratch:
        candidates += conjunctive.fresh_splits(reduced)
        candidates += oblique.fresh_splits(reduced, rng)
    return min(candidates, key=reduced.cost)
