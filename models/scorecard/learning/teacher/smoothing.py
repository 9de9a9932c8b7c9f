"""One smooth additive model. The data sets how smooth each term is, by empirical Bayes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treetune.models.scorecard.learning.likelihood import LEAST_NOISE, Gaussian, Likelihood, Matrix
from treetune.models.scorecard.learning.newton import Design, NewtonStep, scores_of
from treetune.models.scorecard.learning.sample import Sample
from treetune.models.scorecard.learning.slots import Floats, Index, SlottedColumn
from treetune.models.scorecard.learning.teacher.pairs import coarser, rank_pairs
from treetune.models.scorecard.learning.terms import Binning, Posterior, Term
from treetune.models.training.deadline import Deadline

_BASE_VARIANCE = 100.0
_MAIN_STEPS = 7
_LEAST_STEPS = 3
_ITERATIONS = 8
_LAST_ITERATIONS = 16
_PROBES = 8
_FIRST_VARIANCE_STEPS = 3
_PAIRED_COLUMNS = 32
_LEAST_VARIANCE = 1e-7
_MOST_VARIANCE = 1e4
_LEAST_PAIR_FREEDOM = 0.3


@dataclass(frozen=True)
class Smoothness:
    """The settings of one smooth model, as `ScorecardConfig` describes them."""

    smoothing: float
    jumps: float
    pair_bins: int


class SmoothModel:
    """The smooth model of one set of training rows.

    Args:
        columns: All that it may read.
        sample: The training rows.
        likelihood: The loss. A Gaussian's noise is estimated along the way.
        smoothness: How far it is smoothed, and on how fine a grid.
        rng: Draws the probes that count degrees of freedom.

    Attributes:
        terms: The base, then one for each column, then the pairs.
    """

    def __init__(
        self,
        columns: Sequence[SlottedColumn],
        sample: Sample,
        likelihood: Likelihood,
        smoothness: Smoothness,
        rng: np.random.Generator,
    ) -> None:
        self._columns = columns
        self._slots = sample.slots
        self._y = sample.y
        self._copies = sample.copies
        self._smoothness = smoothness
        self._rng = rng
        self._tried_pairs: set[frozenset[int]] = set()
        self._scores = np.zeros_like(sample.y)
        self._likelihood = likelihood
        n_scores = sample.y.shape[1]
        mains = [Term.empty((Binning.finest(place, column),), n_scores) for place, column in enumerate(columns)]
        self.terms = [Term.empty((), n_scores, _BASE_VARIANCE), *mains]

    def fit_columns(self, deadline: Deadline) -> None:
        """Fit the terms of one column."""
        self._fit(_MAIN_STEPS, deadline)

    def add_pairs(self, n_pairs: int) -> int:
        """Add up to `n_pairs` that the residuals call for, fit all terms again, and return how many were tried."""
        binnings = self._paired_binnings()
        if len(binnings) < 2:
            return 0
        mean = self._likelihood.mean(self._scores)
        gradient = self._likelihood.gradient(mean, self._y)
        variance = self._gradient_variance(self._likelihood.curvature(mean))
        # The model has followed some of these rows' noise, so their gradients scatter less than new rows' would.
        variance = variance * (np.square(gradient).sum() / (variance.sum() or 1))
        pairs: list[Term] = []
        for first, second in rank_pairs(binnings, self._slots, gradient, variance):
            # This order makes the prior's band narrowest.
            both = sorted([binnings[first], binnings[second]], key=lambda own: (own.is_ordered, -own.n_bins))
            places = frozenset(binning.place for binning in both)
            if places not in self._tried_pairs and len(pairs) < n_pairs:
                self._tried_pairs.add(places)
                pairs.append(Term.empty(tuple(both), self._y.shape[1]))
        if pairs:
            self.terms = [*self.terms, *self._with_first_variances(pairs, gradient, self._likelihood.curvature(mean))]
            self._fit(_LEAST_STEPS, Deadline())
        return len(pairs)

    def _fit(self, n_steps: int, deadline: Deadline) -> None:
        """Take turns in moving the tables and estimating their priors, and end with the tables."""
        design = Design(self.terms, self._slots)
        freedoms = [np.inf] * len(self.terms)
        for number in range(1, n_steps + 1):
            step = NewtonStep(self.terms, design, self._likelihood, self._y)
            is_last = number == n_steps or (number >= _LEAST_STEPS and not deadline.seconds_left)
            self.terms, self._scores = step.take(_LAST_ITERATIONS if is_last else _ITERATIONS)
            if is_last:
                break
            noises = design.split(design.totals(self._gradient_variance(step.curvature)))
            freedoms = list(map(self._degrees_of_freedom, self.terms, step.posteriors, noises))
            self.terms = list(map(self._with_new_prior, self.terms, freedoms))
            if isinstance(self._likelihood, Gaussian):
                self._likelihood = Gaussian.of_residuals(self._scores - self._y, sum(freedoms) / self._y.shape[1])
        useful = zip(self.terms, freedoms, strict=True)
        self.terms = [term for term, freedom in useful if len(term.binnings) < 2 or freedom > _LEAST_PAIR_FREEDOM]
        self._scores = scores_of(self.terms, self._slots)

    def _paired_binnings(self) -> list[Binning]:
        """Return coarser bins for the columns that matter most."""
        mains = self.terms[1 : 1 + len(self._columns)]
        counts = [np.bincount(slots, minlength=len(main.table)) for slots, main in zip(self._slots, mains, strict=True)]
        spreads = [_spread(main.table, rows) for main, rows in zip(mains, counts, strict=True)]
        places = np.argsort(-np.array(spreads), kind="stable")[:_PAIRED_COLUMNS]
        return [coarser(mains[place], counts[place], self._smoothness.pair_bins) for place in places]

    def _with_first_variances(self, pairs: list[Term], gradient: Matrix, curvature: Matrix) -> list[Term]:
        """Estimate each new pair's prior as if it were the only one."""
        design = Design(pairs, self._slots)
        by_row = (gradient, curvature, self._gradient_variance(curvature))
        started = []
        for pair, *totals in zip(pairs, *(design.split(design.totals(part)) for part in by_row), strict=True):
            leaf_gradient, leaf_curvature, noise = totals
            for _ in range(_FIRST_VARIANCE_STEPS):
                posterior = Posterior(pair, leaf_curvature)
                alone = replace(pair, table=-posterior.solve(leaf_gradient))
                pair = replace(
                    pair, variance=self._mackay_variance(alone, self._degrees_of_freedom(pair, posterior, noise))
                )
            started.append(pair)
        return started

    def _gradient_variance(self, curvature: Matrix) -> Matrix:
        """Return how far each row's gradient would scatter. A regression's noise need not be the same in all rows."""
        variance = curvature * self._copies  # the copies of a row share its noise
        if not isinstance(self._likelihood, Gaussian):
            return variance
        squares = np.square(self._scores - self._y) + np.float32(LEAST_NOISE)
        return np.asarray(variance * squares / squares.mean(0))

    def _degrees_of_freedom(self, term: Term, posterior: Posterior, noise: Floats) -> float:
        """Estimate how much of its rows' noise a term follows, by Hutchinson's estimate of the trace.

        What the base or a pair's columns follow anyway is left out. Charged to a pair, it would keep it near 0.
        """
        n_probes = max(_PROBES // noise.shape[1], 1)
        signs = 2.0 * self._rng.integers(2, size=(*noise.shape, n_probes)) - 1
        probes = np.sqrt(noise)[..., None] * signs
        own = _without_margins(probes.reshape(*term.grid.shape, -1), posterior.curvature.reshape(term.grid.shape))
        own = own.reshape(probes.shape)
        return float((own * posterior.solve(own)).sum()) / n_probes

    def _with_new_prior(self, term: Term, freedom: float) -> Term:
        if not term.binnings:
            return term
        variance = self._mackay_variance(term, freedom)
        if len(term.binnings) == 1 and term.binnings[0].is_ordered:
            term = replace(term, binnings=(self._with_room_for_jumps(term),))
        return replace(term, variance=variance)

    def _mackay_variance(self, term: Term, freedom: float) -> float:
        """Return MacKay's update of the prior's scale, drawn towards 0 by `smoothing`."""
        roughness = term.variance * float(np.vdot(term.table, term.prior_gradient()))
        variance = roughness / (self._smoothness.smoothing * freedom + _LEAST_VARIANCE)
        return min(max(variance, _LEAST_VARIANCE), _MOST_VARIANCE)

    def _with_room_for_jumps(self, main: Term) -> Binning:
        """Move a share of the walk's variance to where the term changes, so that a jump need not roughen the rest."""
        [binning] = main.binnings
        even = self._columns[binning.place].distances
        steps = np.linalg.norm(np.diff(main.table[: binning.n_values], axis=0), axis=1)
        if even is None or not steps.sum():
            return binning
        share = self._smoothness.jumps
        return replace(binning, distances=(1 - share) * even + share * steps / steps.sum())


def _without_margins(probes: Floats, curvature: Floats) -> Floats:
    """Take from probes [bins..., scores, several] what a lower term would follow: the base, or a pair's columns."""
    weights = curvature[..., None] + _LEAST_VARIANCE
    axes = list(range(curvature.ndim - 1))
    for axis in axes * len(axes):
        probes = probes - weights * (probes.sum(axis, keepdims=True) / weights.sum(axis, keepdims=True))
    return probes


def _spread(table: Floats, rows_by_leaf: Index) -> float:
    centred = table - np.average(table, axis=0, weights=rows_by_leaf)
    return float(rows_by_leaf @ np.square(centred).sum(1))
