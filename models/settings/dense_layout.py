"""The sizes of a table's dense encoding and of its embedding. Imports no torch, so families can size a config."""

from dataclasses import dataclass

from treetune.inputs.problem import Problem
from treetune.models.settings.config import EmbeddingConfig

D_NUMBER = 4
D_CATEGORY = 8
D_VALUE = 2
N_WAVES = 8
N_VALUES = 128
_MAX_ONE_HOT = 16


@dataclass(frozen=True)
class DenseLayout:
    """An encoded row is: scaled numbers, their ranks, indicators, codes of large categories, then perhaps of values."""

    numbers: list[int]
    flagged: list[int]
    one_hot: list[tuple[int, int]]
    """Column and code of each indicator; a column's last code stands for missing."""
    embedded: list[int]
    n_embedded_values: int
    """With each column's new and missing value."""

    @staticmethod
    def of(problem: Problem) -> "DenseLayout":
        features = list(enumerate(problem.features))
        return DenseLayout(
            numbers=[place for place, f in features if not f.n_categories],
            flagged=[place for place, f in features if not f.n_categories and f.has_missing],
            one_hot=[
                (place, code)
                for place, f in features
                if 0 < f.n_categories <= _MAX_ONE_HOT
                for code in range(f.n_categories + f.has_missing)
            ],
            embedded=[place for place, f in features if f.n_categories > _MAX_ONE_HOT],
            n_embedded_values=sum(f.n_categories + 2 for f in problem.features if f.n_categories > _MAX_ONE_HOT),
        )

    @property
    def widths(self) -> list[int]:
        n_indicators = len(self.flagged) + len(self.one_hot)
        return [len(self.numbers), len(self.numbers), n_indicators, len(self.embedded)]

    def embedding_width(self, config: EmbeddingConfig) -> int:
        n_numbers, _, n_indicators, n_embedded = self.widths
        a_number = 1 + D_NUMBER * (config.embedding != "none") + D_VALUE * config.exact_values
        return n_numbers * a_number + n_indicators + n_embedded * D_CATEGORY

    def embedding_parameters(self, config: EmbeddingConfig) -> int:
        a_number = {"none": 0, "periodic": N_WAVES * (2 + D_NUMBER), "bins": config.n_bins * D_NUMBER}
        vectors = len(self.numbers) * (a_number[config.embedding] + (N_VALUES + 1) * D_VALUE * config.exact_values)
        return vectors + self.n_embedded_values * D_CATEGORY + self.embedding_width(config)
