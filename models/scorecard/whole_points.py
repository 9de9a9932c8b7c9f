"""A card of two classes in whole points on a chosen scale, and how far that is from the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.targets import Target
from treetune.models.base.point_scale import PointScale
from treetune.models.scorecard.card import Scorecard, Term

_MOST_STEPS = 20
_SUREST_LOG_ODDS = math.log(10_000)


@dataclass(frozen=True)
class WholePoints:
    """A card whose points are rounded to whole ones.

    Args:
        card: The model's terms and bins, with whole points. Their sum is a row's score.
        scale: What a score means.
        favoured: The index of the class that a higher score favours.
        largest_gap: No row's score is more points than this from the model's unrounded one.
        typical_gap: The root mean square of that gap over the training rows, were the terms independent.
    """

    card: Scorecard
    scale: PointScale
    favoured: int
    largest_gap: float
    typical_gap: float

    @property
    def largest_probability_gap(self) -> float:
        """What `largest_gap` does to a probability at even odds, where it does most."""
        return math.tanh(self.largest_gap / self.scale.factor / 4)

    def score_steps(self) -> list[int]:
        """List evenly spaced scores across those that the card can give, as far as odds of 10,000 to 1."""
        scale = self.scale
        lowest = self.card.base[0] + sum(min(term.points)[0] for term in self.card.terms)
        highest = self.card.base[0] + sum(max(term.points)[0] for term in self.card.terms)
        lowest = min(max(lowest, scale.score(-_SUREST_LOG_ODDS)), highest)
        highest = max(min(highest, scale.score(_SUREST_LOG_ODDS)), lowest)
        step = round(scale.points_to_double)
        step *= max(1, math.ceil((highest - lowest) / step / _MOST_STEPS))
        anchor = round(scale.base_score)
        multiples = range(math.floor((lowest - anchor) / step), math.ceil((highest - anchor) / step) + 1)
        return [anchor + multiple * step for multiple in multiples]


def whole_points(card: Scorecard, target: Target, scale: PointScale) -> WholePoints:
    """Put a card of two classes on a scale, and round each cell.

    Raises:
        InputError: The target has no two classes, or none is called `scale.favour`.
    """
    favoured = _favoured_class(card, target, scale)
    sign = 1 if favoured else -1
    exact_base = scale.score(sign * card.base[0])
    base = float(round(exact_base))
    least_gap = base - exact_base
    most_gap = least_gap
    mean_gap = least_gap
    variance = 0.0
    terms = []
    for term in card.terms:
        exact = [sign * scale.factor * points for (points,) in term.points]
        gaps = [round(points) - points for points in exact]
        terms.append(replace(term, points=tuple((float(round(points)),) for points in exact)))
        least_gap += min(gaps)
        most_gap += max(gaps)
        mean = _training_mean(gaps, term)
        mean_gap += mean
        variance += _training_mean([(gap - mean) ** 2 for gap in gaps], term)
    rounded = Scorecard((base,), tuple(terms))
    return WholePoints(rounded, scale, favoured, max(most_gap, -least_gap), math.sqrt(variance + mean_gap**2))


def _favoured_class(card: Scorecard, target: Target, scale: PointScale) -> int:
    if len(target.labels) != 2:
        found = f"has {len(target.labels)} classes" if target.labels else "predicts numbers"
        raise InputError(
            f"Whole points stand for the odds between two classes, and this card {found}. "
            "Leave out --base-score, --points-to-double, --base-odds and --favour."
        )
    if scale.favour is None:
        means = [_training_mean([points for (points,) in term.points], term) for term in card.terms]
        return int(card.base[0] + sum(means) > 0)
    if scale.favour not in target.output_names:
        raise unknown_name("class", scale.favour, target.output_names)
    return target.output_names.index(scale.favour)


def _training_mean(values: Sequence[float], term: Term) -> float:
    """Average one value for each of a term's leaves over the training rows."""
    total = sum(value * n_rows for value, n_rows in zip(values, term.support, strict=True))
    return total / max(sum(term.support), 1)
