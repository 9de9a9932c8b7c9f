"""The sizes of a table's dense encoding and of its embedding. Imports no torch, so families can size a config."""

from dataclasses import dataclass

from treetune.inputs.problem import Problem
from treetune.models.settings.config import EmbeddingConfig

D_NUMBER = 4
"""The width of a number's learned vector."""
D_CATEGORY = 8
"""The width of the vector of a category in a column of many."""
D_VALUE = 2
"""The width of the vector of one of a number's common values."""
N_WAVES = 8
"""The cosines of each number in the periodic embedding."""
N_VALUES = 128
"""The most values of a number that count as common."""
_MAX_ONE_HOT = 16


@dataclass(frozen=True)
class DenseLayout:
    """The way in which each column of a table is encoded for dense layers.

    An encoded row is: scaled numbers, their ranks, indicators, codes of large categories, then perhaps of values.

    Args:
        numbers: The places of the columns that are numbers.
        flagged: The places of those among them that get an indicator for a missing cell.
        one_hot: The place and the code of each category's indicator. A column's last code may stand for missing.
        embedded: The places of the columns that have too many categories for indicators.
        n_embedded_values: How many categories those have, with each column's new and missing value.
    """

    numbers: list[int]
    flagged: list[int]
    one_hot: list[tuple[int, int]]
    embedded: list[int]
    n_embedded_values: int

    @staticmethod
    def of(problem: Problem) -> "DenseLayout":
        """Lay out the columns of `problem`."""
        numbers = []
        flagged = []
        one_hot = []
        embedded = []
        n_embedded_values = 0
        for place, feature in enumerate(problem.features):
            if not feature.n_categories:
                numbers.append(place)
                if feature.has_missing:
                    flagged.append(place)
            elif feature.n_categories <= _MAX_ONE_HOT:
                n_codes = feature.n_categories + int(feature.has_missing)
                one_hot += [(place, code) for code in range(n_codes)]
            else:
                embedded.append(place)
                n_embedded_values += feature.n_categories + 2
        return DenseLayout(numbers, flagged, one_hot, embedded, n_embedded_values)

    @property
    def widths(self) -> list[int]:
        """The widths of an encoded row's scaled numbers, ranks, indicators and codes of large categories."""
        n_indicators = len(self.flagged) + len(self.one_hot)
        return [len(self.numbers), len(self.numbers), n_indicators, len(self.embedded)]

    def embedding_width(self, config: EmbeddingConfig) -> int:
        """Return the width of the embedding's output."""
        n_numbers, _, n_indicators, n_embedded = self.widths
        per_number = 1
        if config.embedding != "none":
            per_number += D_NUMBER
        if config.exact_values:
            per_number += D_VALUE
        return n_numbers * per_number + n_indicators + n_embedded * D_CATEGORY

    def embedding_parameters(self, config: EmbeddingConfig) -> int:
        """Count the embedding's parameters without building it."""
        by_embedding = {"none": 0, "periodic": N_WAVES * (2 + D_NUMBER), "bins": config.n_bins * D_NUMBER}
        per_number = by_embedding[config.embedding]
        if config.exact_values:
            per_number += (N_VALUES + 1) * D_VALUE
        n_gains = self.embedding_width(config)
        return len(self.numbers) * per_number + self.n_embedded_values * D_CATEGORY + n_gains
