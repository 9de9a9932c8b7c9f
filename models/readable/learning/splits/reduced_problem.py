"""What is left of the objective at one node when all other nodes are fixed.

Tree alternating optimisation calls it the reduced problem. A row's regret is its loss on the yes side less its loss on
the no side, so the best split has the least total regret on its yes side.
"""

import numpy as np

from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.binning import BinnedData, Floats, Index
from treetune.models.readable.learning.splits.kinds import Split, size_with_categories

_SAMPLE_ROWS = 2_500


class ReducedProblem:
    """The rows at one node and their regrets. Splits are proposed on a sample of them, and scored on all.

    Args:
        data: The features.
        rows: The training rows that reach the node.
        regret: Of each of them.
        price: The regret that each term must save.
        config: Limits the splits.
        rng: Draws the sample.

    Attributes:
        max_conditions: The most in a conjunction.
        max_summands: The most in a sum. One alone is a plain test, which may cut between any two values.
        sample_rows: A few thousand of `rows` at most.
        sample_regret: Their regret, weighted so that every total is right on average.
        sample_bins: Their flat bins.
        regret_by_bin: [features, bins], the histogram of `sample_regret`.
    """

    def __init__(
        self,
        data: BinnedData,
        rows: Index,
        regret: Floats,
        price: float,
        config: ReadableConfig,
        rng: np.random.Generator,
    ) -> None:
        self.data = data
        self.rows = rows
        self.regret = regret
        self.price = price
        self.max_conditions = config.split_features
        self.max_summands = config.split_features if config.splits == "oblique" else 1
        chances = _sampling_chances(regret)
        sampled = rng.random(len(rows)) < chances
        self.sample_rows = rows[sampled]
        self.sample_regret = regret[sampled] / chances[sampled]
        self.sample_bins = data.flat_bins(self.sample_rows)
        self.regret_by_bin = data.histogram(self.sample_bins, self.sample_regret)

    def cost(self, split: Split) -> float:
        """Return the regret of all rows on the split's yes side, plus the price of its terms."""
        regret = float(self.regret @ split.holds(self.data, self.rows))
        return regret + self.price * size_with_categories(split, self.data)


def _sampling_chances(regret: Floats) -> Floats:
    """Give each row a chance in proportion to how much its side matters to it."""
    stakes = np.abs(regret)
    if len(regret) <= _SAMPLE_ROWS or not stakes.any():
        return np.ones(len(regret))
    return np.asarray(np.minimum(1, stakes * (_SAMPLE_ROWS / stakes.sum())))
