"""The two kinds of split: conditions joined by "and", and a threshold on a weighted sum."""

from dataclasses import dataclass

import numpy as np

from treetune.models.readable.learning.binning import OTHER_BIN, BinCondition, BinnedData, Floats, Index, Mask, Term

# Surcharges, as shares of a term's price.
_WEIGHT_SURCHARGE = 0.5  # a weighted term has more ways to fit noise than a condition has, and is harder to read
WEIGHTED_CONDITION_SURCHARGE = 1.5  # and a condition inside a sum is harder still
CATEGORY_SURCHARGE = 0.4  # for each category that a condition lists


@dataclass(frozen=True)
class ConjunctiveSplit:
    """A split that holds where all its conditions do or, if it is `inverted`, everywhere else."""

    conditions: tuple[BinCondition, ...]
    inverted: bool = False

    @property
    def size(self) -> float:
        """How many terms it pays for."""
        return len(self.conditions)

    def holds(self, data: BinnedData, rows: Index) -> Mask:
        """Say for each of `rows` whether it goes to the yes side."""
        all_hold = np.full(len(rows), True)
        for condition in self.conditions:
            all_hold &= data.holds(condition, rows)
        return ~all_hold if self.inverted else all_hold


@dataclass(frozen=True)
class ObliqueSplit:
    """A split that holds where a weighted sum is at most `threshold`. One term at least is a number."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]
    threshold: float = 0.0

    @property
    def conditions(self) -> tuple[BinCondition, ...]:
        """The terms that are not numbers."""
        return tuple(term for term in self.terms if isinstance(term, BinCondition))

    @property
    def size(self) -> float:
        """How many terms it pays for, with the surcharges."""
        n_terms = len(self.terms)
        return n_terms + _WEIGHT_SURCHARGE * (n_terms - 1) + WEIGHTED_CONDITION_SURCHARGE * len(self.conditions)

    def totals(self, data: BinnedData, rows: Index) -> Floats:
        """Return the weighted sum for each of `rows`."""
        return np.asarray(np.array(self.weights) @ data.values(self.terms, rows))

    def holds(self, data: BinnedData, rows: Index) -> Mask:
        """Say for each of `rows` whether it goes to the yes side."""
        return self.totals(data, rows) <= self.threshold


Split = ConjunctiveSplit | ObliqueSplit


def size_with_categories(split: Split, data: BinnedData) -> float:
    """Return how many terms a split pays for, with the surcharge for the categories that it lists."""
    n_listed = 0
    for condition in split.conditions:
        if data.is_category[condition.feature]:
            n_listed += int((condition.holds != condition.holds[OTHER_BIN]).sum())
    return split.size + CATEGORY_SURCHARGE * n_listed
