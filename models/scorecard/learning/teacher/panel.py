"""Several smooth models of each fit's rows. No one smoothness suits every table, and their mean beats each."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from treetune.models.scorecard.config import ScorecardConfig
from treetune.models.scorecard.learning.likelihood import Matrix
from treetune.models.scorecard.learning.sample import Folds
from treetune.models.scorecard.learning.teacher.smoothing import SmoothModel, Smoothness
from treetune.models.scorecard.learning.terms import Term
from treetune.models.training.deadline import Deadline
from treetune.models.training.ensemble_selection import select_ensemble

_NEW_PAIRS = (4, 8, 12, 16, 24)
_PAIRS_A_KEPT_PAIR = 2
_FIRST_PAIRS_TIME = 0.7  # beside that of the columns' own terms, which take more steps
_FEW_STAGES = 3
_CLEARLY_WORSE = 1.003
_KEPT_STAGES = 2
_FURTHER_TEACHERS_TIME = 0.65  # a further teacher gains far less than the first one's pairs do

# Each teacher's `smoothing`, its distance from `jumps` = 1, and its `pair_bins`, as multiples of the config's.
_VARIATIONS = (
    (1.0, 1.0, 1.0),
    (0.7, 0.5, 1.25),
    (1.4, 1.2, 0.6),
    (0.75, 1.7, 0.75),
    (1.15, 0.4, 1.5),
    (0.5, 1.0, 0.9),
    (1.9, 0.7, 1.1),
    (0.9, 0.8, 0.4),
)


class _Teacher(NamedTuple):
    """One smoothness's models: each fit's terms, the folds' held-out scores, and their error."""

    fits: list[list[Term]]
    held_out: Matrix
    error: float


def fit_panel(folds: Folds, config: ScorecardConfig, rng: np.random.Generator, deadline: Deadline) -> list[list[Term]]:
    """Fit as many of the config's teachers as time allows, and weigh them by cross-validation.

    Returns:
        For each fit, terms that add up to the weighted mean of its teachers. A column may have one from each.
    """
    teachers: list[_Teacher] = []
    further_deadline = deadline.share(_FURTHER_TEACHERS_TIME)
    for smoothing, evenness, pair_bins in _VARIATIONS[: config.teachers]:
        began = time.time()
        jumps = max(1 - evenness * (1 - config.jumps), 0.0)
        smoothness = Smoothness(smoothing * config.smoothing, jumps, max(round(pair_bins * config.pair_bins), 2))
        teachers += _fit_stages(folds, smoothness, _PAIRS_A_KEPT_PAIR * config.max_pairs, rng, deadline)
        if further_deadline.seconds_left < time.time() - began:
            break
    shares = select_ensemble([teacher.held_out for teacher in teachers], folds.error, allowed=lambda chosen: True)
    return [_weighted_terms(teachers, shares, fit) for fit in range(len(folds.training))]


def _fit_stages(
    folds: Folds, smoothness: Smoothness, most_pairs: int, rng: np.random.Generator, deadline: Deadline
) -> list[_Teacher]:
    """Fit the columns' own terms, add pairs in stages while they may still pay, and return the best stages."""
    began = time.time()
    models = [SmoothModel(folds.columns, sample, folds.likelihood, smoothness, rng) for sample in folds.training]
    for number, model in enumerate(models):
        model.fit_columns(deadline.share(1 / (len(models) - number)))
    stages = [_scored(models, folds)]
    n_added = 0
    for n_pairs in _NEW_PAIRS:
        n_stages_left = deadline.seconds_left / max(time.time() - began, 1e-9)
        if n_added >= most_pairs or n_stages_left < (1 if n_added else _FIRST_PAIRS_TIME):
            break
        if 1 < n_stages_left < _FEW_STAGES and not n_added:
            n_pairs *= _FEW_STAGES  # most of a stage's time goes to the terms that are there already
        began = time.time()
        n_new = sum(model.add_pairs(n_pairs) for model in models)
        if not n_new:
            break
        n_added += n_pairs
        stages.append(_scored(models, folds))
        errors = [stage.error for stage in stages]
        if errors[-1] > _CLEARLY_WORSE * min(errors) or min(errors[-2:]) > min(errors):
            break
    return sorted(stages, key=lambda stage: stage.error)[:_KEPT_STAGES]


def _scored(models: Sequence[SmoothModel], folds: Folds) -> _Teacher:
    fits = [model.terms for model in models]
    held_out = folds.held_out_scores(fits)
    return _Teacher(fits, held_out, folds.error(held_out))


def _weighted_terms(teachers: Sequence[_Teacher], shares: dict[int, float], fit: int) -> list[Term]:
    return [
        replace(term, table=share * term.table)
        for number, share in shares.items()
        for term in teachers[number].fits[fit]
    ]
