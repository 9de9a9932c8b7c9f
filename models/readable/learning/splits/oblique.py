"""Proposes oblique splits, by adding one term at a time and turning the boundary towards it.

Throughout, `z` is a split's weighted sum on the sampled rows, standardised. Thresholds on it are compared on a grid, so
that one histogram scores them all.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import N_BINS, Floats, Index, Term
from treetune.models.readable.learning.splits.cart import best_leading_bins, bin_order
from treetune.models.readable.learning.splits.kinds import WEIGHTED_CONDITION_SURCHARGE, ObliqueSplit
from treetune.models.readable.learning.splits.reduced_problem import ReducedProblem

_NEW_TERM_SLOPES = np.array([-4, -1.8, -0.9, -0.45, -0.2, 0.2, 0.45, 0.9, 1.8, 4])
_TUNING_SLOPES = np.array([0, -0.1, 0.1, -0.2, 0.2, -0.35, 0.35])
_N_TRIED_NUMBERS = 5
_GRID_RADIUS = 2.5  # standard deviations
_FINE_GRID = 64
_COARSE_GRID = 20


class _AddedTerm(NamedTuple):
    """The sum `z_weight * z + weight * term`, with its regret at the best threshold."""

    regret: float
    term: Term
    z_weight: float
    weight: float


class _Rotation(NamedTuple):
    """The sum `z + slope * axes[axis]`, with its regret at the best threshold."""

    regret: float
    axis: int
    slope: float


def fresh_splits(reduced: ReducedProblem, rng: np.random.Generator) -> Iterator[ObliqueSplit]:
    """Yield the best split on one number, if there are any numbers, and then that split with more terms."""
    n_numbers = reduced.data.n_numbers
    if not n_numbers:
        return
    up_to_bin = reduced.regret_by_bin[:n_numbers].cumsum(1)
    costs = [up_to_bin.min(1), up_to_bin[:, -1] - up_to_bin.max(1)]  # [at most or above, numbers]
    negated, feature = divmod(int(np.argmin(costs)), n_numbers)
    yield from _extensions(ObliqueSplit((feature,), (-1.0 if negated else 1.0,)), reduced, rng)


def neighbours(split: ObliqueSplit, reduced: ReducedProblem, rng: np.random.Generator) -> Iterator[ObliqueSplit]:
    """Yield the split tuned and with terms added, and then the same without one term, which is drawn at random."""
    yield from _extensions(split, reduced, rng)
    dropped = int(rng.integers(len(split.terms)))
    terms = split.terms[:dropped] + split.terms[dropped + 1 :]
    weights = split.weights[:dropped] + split.weights[dropped + 1 :]
    if not terms:
        return
    for neighbour in _extensions(ObliqueSplit(terms, weights), reduced, rng):
        has_a_number = len(neighbour.conditions) < len(neighbour.terms)
        if has_a_number:
            yield neighbour


def _extensions(split: ObliqueSplit, reduced: ReducedProblem, rng: np.random.Generator) -> Iterator[ObliqueSplit]:
    """Yield the split tuned, and then with one more term at a time."""
    if len(split.terms) > 1:
        split = _with_tuned_weights(split, reduced)
    split = _with_best_threshold(split, reduced)
    yield split
    while len(split.terms) < reduced.max_summands:
        longer = _with_added_term(split, reduced, rng)
        if longer is None:
            return
        split = _with_best_threshold(_with_tuned_weights(longer, reduced), reduced)
        yield split


def _with_best_threshold(split: ObliqueSplit, reduced: ReducedProblem) -> ObliqueSplit:
    """Set the threshold by all rows, halfway between two neighbouring totals."""
    totals = split.totals(reduced.data, reduced.rows)
    order = np.argsort(totals)
    totals = totals[order]
    regret_up_to = reduced.regret[order].cumsum()
    is_last_of_equals = np.append(totals[1:] > totals[:-1], True)
    best = int(regret_up_to[is_last_of_equals].argmin())
    threshold = float(totals[is_last_of_equals][best : best + 2].mean())
    return ObliqueSplit(split.terms, split.weights, threshold)


def _with_tuned_weights(split: ObliqueSplit, reduced: ReducedProblem) -> ObliqueSplit:
    """Turn the boundary a little, and then a little less. The threshold is left to be set."""
    values = reduced.data.values(split.terms, reduced.sample_rows)
    values -= values.mean(1, keepdims=True)
    weights = np.array(split.weights)
    for step_size in (1, 0.25):
        spread = (weights @ values).std()
        if not spread:
            break
        weights = weights / spread
        z = weights @ values
        # Each row of `axes` gives one term less its part along z, at unit variance.
        axes = np.eye(len(weights)) - np.outer(values @ z / len(z), weights)
        axes /= np.maximum((axes @ values).std(1), 1e-6 * values.std(1) + 1e-30)[:, None]
        rotation = _best_rotation(z, axes @ values, step_size * _TUNING_SLOPES, reduced)
        weights = weights + rotation.slope * axes[rotation.axis]
    return ObliqueSplit(split.terms, tuple(weights.tolist()))


def _with_added_term(split: ObliqueSplit, reduced: ReducedProblem, rng: np.random.Generator) -> ObliqueSplit | None:
    """Add the best number or condition, or return None if there is none. The threshold is left to be set."""
    totals = split.totals(reduced.data, reduced.sample_rows)
    centre = totals.mean()
    spread = totals.std()
    if spread <= 1e-9 * abs(centre):
        return None
    z = (totals - centre) / spread
    # Only rows near the boundary can change sides, so their regret says which terms are worth trying.
    boundary_regret = reduced.sample_regret * np.exp(-4 * np.square(z - (split.threshold - centre) / spread))
    number = _best_added_number(z, boundary_regret, split.terms, reduced, rng)
    condition = _best_added_condition(z, boundary_regret, reduced)
    condition_wins = condition.regret + WEIGHTED_CONDITION_SURCHARGE * reduced.price < number.regret
    added = condition if condition_wins else number
    if not added.weight:
        return None
    old_weights = (added.z_weight * weight / spread for weight in split.weights)
    return ObliqueSplit((*split.terms, added.term), (*old_weights, added.weight))


def _best_added_number(
    z: Floats, boundary_regret: Floats, used: tuple[Term, ...], reduced: ReducedProblem, rng: np.random.Generator
) -> _AddedTerm:
    """Try the few numbers whose part orthogonal to `z` goes most with the regret at the boundary."""
    x = reduced.data.numbers.take(reduced.sample_rows, axis=0)
    x -= x.mean(0)
    along_z = z @ x / len(z)
    variance = np.einsum("rn,rn->n", x, x) / len(z)
    orthogonal_variance = variance - along_z**2
    adds_to_z = orthogonal_variance > 1e-6 * variance
    features = [feature for feature in np.flatnonzero(adds_to_z).tolist() if feature not in used]
    if not features:
        return _AddedTerm(np.inf, term=0, z_weight=1.0, weight=0.0)

    along_z = along_z[features]
    spread = np.sqrt(orthogonal_variance[features])
    covariance = ((boundary_regret - boundary_regret.mean()) @ x)[features] - along_z * (boundary_regret @ z)
    promise = np.abs(covariance) / spread
    # The noise lets another search try other numbers.
    tried = np.argsort(-promise * rng.uniform(0.3, 1, len(features)))[:_N_TRIED_NUMBERS]
    axes = (x.T[np.array(features)[tried]] - along_z[tried, None] * z) / spread[tried, None]
    rotation = _best_rotation(z, axes, _NEW_TERM_SLOPES, reduced)
    best = tried[rotation.axis]
    weight = rotation.slope / spread[best]
    return _AddedTerm(rotation.regret, features[best], z_weight=1 - weight * along_z[best], weight=weight)


def _best_added_condition(z: Floats, boundary_regret: Floats, reduced: ReducedProblem) -> _AddedTerm:
    """Try every condition. In a sum, one gives the rows where it holds a threshold on `z` of their own."""
    order, regret = _regret_by_step_and_bin(z, boundary_regret, reduced)
    # Both become [threshold, feature, last bin that holds]: the regret of the rows up to that threshold.
    where_holds = regret.cumsum(2)
    for step in range(1, _COARSE_GRID):  # many times faster than cumsum along the first axis
        where_holds[step] += where_holds[step - 1]
    elsewhere = where_holds[:, :, -1:] - where_holds

    costs = where_holds.min(0) + elsewhere.min(0)
    feature, last = divmod(int(costs.argmin()), N_BINS)
    steps_apart = elsewhere[:, feature, last].argmin() - where_holds[:, feature, last].argmin()
    weight = float(steps_apart * 2 * _GRID_RADIUS / _COARSE_GRID)
    return _AddedTerm(costs.min(), best_leading_bins(order, -costs), z_weight=1.0, weight=weight)


def _regret_by_step_and_bin(z: Floats, boundary_regret: Floats, reduced: ReducedProblem) -> tuple[Index, Floats]:
    """Return an order of each feature's bins, and the regret as [step of z, feature, bin in that order]."""
    data = reduced.data
    n_features = len(data.features)
    cells = reduced.sample_bins + (n_features * N_BINS) * _grid_steps(z, _COARSE_GRID)[:, None]
    sums = np.bincount(cells.ravel(), reduced.sample_regret.repeat(n_features), _COARSE_GRID * n_features * N_BINS)
    regret = np.asarray(sums, np.float64).reshape(_COARSE_GRID, n_features, N_BINS)
    if not data.is_category.any():
        return np.tile(np.arange(N_BINS), (n_features, 1)), regret
    stakes = data.histogram(reduced.sample_bins, np.abs(boundary_regret))
    order = bin_order(data, data.histogram(reduced.sample_bins, boundary_regret) / (stakes + reduced.price + 1e-12))
    return order, regret.reshape(_COARSE_GRID, -1).take(order + N_BINS * np.arange(n_features)[:, None], axis=1)


def _best_rotation(z: Floats, axes: Floats, slopes: Floats, reduced: ReducedProblem) -> _Rotation:
    """Try `z + slope * axis` for every slope and axis. `axes` is [axes, rows], standardised and orthogonal to `z`."""
    norms = np.hypot(1, slopes)[:, None]
    rotated = (z / norms + (slopes[:, None] / norms) * axes[:, None]).reshape(-1, len(z))  # [axes * slopes, rows]
    n_rotations = len(rotated)
    cells = _grid_steps(rotated, _FINE_GRID)
    cells += _FINE_GRID * np.arange(n_rotations)[:, None]
    sums = np.bincount(cells.ravel(), np.tile(reduced.sample_regret, n_rotations), n_rotations * _FINE_GRID)
    regrets = sums.reshape(-1, _FINE_GRID).cumsum(1).min(1)
    axis, slope_index = divmod(int(regrets.argmin()), len(slopes))
    return _Rotation(float(regrets.min()), axis, float(slopes[slope_index]))


def _grid_steps(z: Floats, n_steps: int) -> Index:
    """Return the step of an even grid around zero in which each value lies. The outer steps take the tails."""
    return ((z + _GRID_RADIUS) * (n_steps / (2 * _GRID_RADIUS))).clip(0, n_steps - 1).astype(np.intp)
