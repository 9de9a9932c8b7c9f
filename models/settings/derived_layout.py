"""Which columns a config derives from a table's own. Imports no torch, so families can size a config."""

import math
from dataclasses import dataclass, replace
from itertools import product

from treetune.inputs.problem import Feature, Problem
from treetune.models.settings.config import DerivingConfig

MANY_VALUES = 8
"""A category with more values than this is many-valued."""
_MAX_SCORES = 10
_MAX_MEAN_COLUMNS = 64
_MAX_CROSSED = 24


@dataclass(frozen=True)
class DerivedLayout:
    """The derived columns, which follow the table's features in the order of these fields.

    None reads a monotone column, so a model that is monotone in that column stays so.

    Args:
        n_scores: How many targets, or classes, each score and each mean is given for.
        has_word_score: Whether there is a ridge regression on the words and categories.
        averaged: The places of the categories that get their mean target, and after all those their count.
        n_crosses: How many combinations of categories get their mean target.
        grouped: The places of a number and a category, for each number that is given less its mean in a category.
        n_word_flags: How many words get a flag.
    """

    n_scores: int
    has_word_score: bool
    averaged: list[int]
    n_crosses: int
    grouped: list[tuple[int, int]]
    n_word_flags: int

    @staticmethod
    def of(problem: Problem, config: DerivingConfig) -> "DerivedLayout":
        """Lay out what `config` asks for, as far as `problem` has the columns for it."""
        is_binary = problem.task == "classification" and problem.n_outputs == 2
        n_scores = 1 if is_binary else min(problem.n_outputs, _MAX_SCORES)
        least_values = {"none": None, "many": MANY_VALUES + 1, "all": 3}[config.target_means]
        averaged = categories_of(problem, least_values) if least_values else []
        return DerivedLayout(
            n_scores=n_scores,
            has_word_score=config.word_score and bool(problem.texts),
            averaged=averaged[: _MAX_MEAN_COLUMNS // n_scores],
            n_crosses=min(config.crosses, math.comb(len(crossable(problem)), 2)),
            grouped=groupable(problem)[: config.group_numbers],
            n_word_flags=min(config.word_flags, sum(text.n_words for text in problem.texts)),
        )

    @property
    def n_numbers(self) -> int:
        """The count of all derived columns but the flags."""
        n_means = self.has_word_score + len(self.averaged) + self.n_crosses
        return self.n_scores * n_means + len(self.averaged) + len(self.grouped)

    @property
    def reads_words(self) -> bool:
        """Whether any derived column depends on words."""
        return self.has_word_score or self.n_word_flags > 0

    @property
    def is_empty(self) -> bool:
        """Whether nothing is derived."""
        return not self.n_numbers and not self.n_word_flags


def with_derived(problem: Problem, config: DerivingConfig) -> Problem:
    """Return `problem` as the layers after the derivation see it: without words, and with the derived columns."""
    layout = DerivedLayout.of(problem, config)
    numbers = [Feature("derived number")] * layout.n_numbers
    flags = [Feature("word flag", n_categories=1)] * layout.n_word_flags
    return replace(problem, features=(*problem.features, *numbers, *flags), texts=())


def categories_of(problem: Problem, least_values: int = 1) -> list[int]:
    """List the places of the categories that have at least so many values, the most relevant first."""
    return [place for place in _by_relevance(problem) if problem.features[place].n_categories >= least_values]


def crossable(problem: Problem) -> list[int]:
    """List the places of the categories that a cross may combine."""
    return categories_of(problem, least_values=2)[:_MAX_CROSSED]


def groupable(problem: Problem) -> list[tuple[int, int]]:
    """Pair each number with each many-valued category, the most relevant pair first."""
    features = problem.features
    numbers = [place for place in _by_relevance(problem) if not features[place].n_categories]
    pairs = product(numbers[:_MAX_CROSSED], categories_of(problem, MANY_VALUES + 1)[:_MAX_CROSSED])
    return sorted(pairs, key=lambda pair: -features[pair[0]].relevance * features[pair[1]].relevance)


def _by_relevance(problem: Problem) -> list[int]:
    free = [place for place, feature in enumerate(problem.features) if not feature.monotone]
    return sorted(free, key=lambda place: -problem.features[place].relevance)
