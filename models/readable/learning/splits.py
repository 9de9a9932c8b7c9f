"""The two kinds of split, and the search for the one that sends each row where it is served best.

This is the node step of tree alternating optimisation (Carreira-Perpiñán and Tavallali, 2018). A row's `regret` is
its loss on the yes side less its loss on the no side, so the best split has the least total regret on its yes side.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treetune.models.readable.learning.table import N_BINS, OTHER_BIN, Floats, Index, Mask, Table, Term, Test

_SEARCHED_ROWS = 2_500
_LEVEL_PRICE = 0.4  # for each category that a test lists, as a share of a term's price
_WEIGHT_PRICE = 0.5  # a weighted term has more ways to fit noise than a test has, and is harder to read
_WEIGHTED_TEST_PRICE = 1.5  # and a test inside a sum is harder still
_SLOPES = np.array([-4, -1.8, -0.9, -0.45, -0.2, 0.2, 0.45, 0.9, 1.8, 4])
_SMALL_SLOPES = np.array([0, -0.1, 0.1, -0.2, 0.2, -0.35, 0.35])
_TRIED_NUMBERS = 5
_REACH = 2.5  # standard deviations
_FINE_STEPS, _COARSE_STEPS = 64, 20


@dataclass(frozen=True)
class AllOf:
    tests: tuple[Test, ...]
    inverted: bool = False

    @property
    def size(self) -> float:
        return len(self.tests)

    def holds(self, table: Table, rows: Index) -> Mask:
        held = np.full(len(rows), True)
        for test in self.tests:
            held &= table.holds(test, rows)
        return ~held if self.inverted else held


@dataclass(frozen=True)
class Sum:
    """Whether a weighted sum is at most `threshold`. One term at least is a number."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]
    threshold: float = 0.0

    @property
    def size(self) -> float:
        n_tests = sum(isinstance(term, Test) for term in self.terms)
        return len(self.terms) + _WEIGHT_PRICE * (len(self.terms) - 1) + _WEIGHTED_TEST_PRICE * n_tests

    def total(self, table: Table, rows: Index) -> Floats:
        return np.asarray(np.array(self.weights) @ table.values(self.terms, rows))

    def holds(self, table: Table, rows: Index) -> Mask:
        return self.total(table, rows) <= self.threshold


Split = AllOf | Sum


def most_explaining_test(table: Table, slots: Index, counts: Floats, target: Floats) -> Test:
    """CART's split: the test that removes the most of the variance of `target`, whose mean is zero."""
    sums = table.histogram(slots, target)
    order = _bin_order(table, sums / (counts + 5))
    sums, n_yes = (np.take_along_axis(both, order, 1).cumsum(1) for both in (sums, counts))
    return _leading_bins(order, sums**2 / (n_yes * (len(target) - n_yes) + len(target)))


def _bin_order(table: Table, effects: Floats) -> Index:
    return np.where(table.is_category[:, None], np.argsort(effects, 1, kind="stable"), np.arange(N_BINS))


def _leading_bins(order: Index, gains: Floats) -> Test:
    view, last = divmod(int(gains.argmax()), N_BINS)
    holds = np.full(N_BINS, False)
    holds[order[view, : last + 1]] = True
    return Test(view, holds)


def threshold_costs(total: Floats, regret: Floats) -> tuple[Floats, Floats]:
    """The distinct totals in rising order, and the regret of a threshold at each."""
    order = np.argsort(total)
    total, costs = total[order], regret[order].cumsum()
    last = np.append(total[1:] > total[:-1], True)
    return total[last], costs[last]


class SplitSearch:
    """For one node. `price` is the regret that each term must save."""

    def __init__(
        self, table: Table, rows: Index, regret: Floats, price: float, most_terms: int, rng: np.random.Generator
    ) -> None:
        self._table, self._price, self._most_terms, self._rng = table, price, most_terms, rng
        self._all_rows, self._all_regret = rows, regret
        # Rows are sampled by how much they care, and weighted so that every total stays right on average.
        chance = np.ones(len(rows))
        if len(rows) > _SEARCHED_ROWS and (stakes := np.abs(regret)).any():
            chance = np.minimum(1, stakes * (_SEARCHED_ROWS / stakes.sum()))
        kept = rng.random(len(rows)) < chance
        self._rows, self._regret = rows[kept], regret[kept] / chance[kept]
        self._slots = table.slots(self._rows)
        self._sums = table.histogram(self._slots, self._regret)

    def improve(self, split: Split, afresh: bool) -> Split:
        """The best of `split`, its neighbours and, with `afresh`, splits built from nothing."""
        found = [split, *self._neighbours(split)]
        if afresh:
            found += [*self._extended(AllOf(())), *self._extended(AllOf((), inverted=True))]
            if self._table.n_numbers:
                found += self._widened(self._best_number())
        return min(found, key=self._cost)

    def _cost(self, split: Split) -> float:
        parts = split.tests if isinstance(split, AllOf) else split.terms
        tests = [part for part in parts if isinstance(part, Test) and self._table.is_category[part.view]]
        n_listed = sum(int((test.holds != test.holds[OTHER_BIN]).sum()) for test in tests)
        regret = float(self._all_regret @ split.holds(self._table, self._all_rows))
        return regret + self._price * (split.size + _LEVEL_PRICE * n_listed)

    def _neighbours(self, split: Split) -> Iterator[Split]:
        """With one part dropped or replaced, and with parts added."""
        if isinstance(split, AllOf):
            for place in range(len(split.tests)):
                yield from self._extended(AllOf(split.tests[:place] + split.tests[place + 1 :], split.inverted))
            return
        yield from self._widened(split)
        place = int(self._rng.integers(len(split.terms)))
        terms, weights = (both[:place] + both[place + 1 :] for both in (split.terms, split.weights))
        if terms:
            rests = self._widened(Sum(terms, weights))  # type: ignore[arg-type]
            yield from (rest for rest in rests if not all(isinstance(term, Test) for term in rest.terms))

    def _extended(self, split: AllOf) -> Iterator[AllOf]:
        sign = -1 if split.inverted else 1
        if split.tests:
            yield split
        while len(split.tests) < self._most_terms:
            sums = self._sums
            if split.tests:
                held = AllOf(split.tests).holds(self._table, self._rows)
                sums = self._table.histogram(self._slots[held], self._regret[held])
            test, saved = self._best_test(sign * sums)
            if split.tests and saved <= self._price:
                return
            split = AllOf((*split.tests, test), split.inverted)
            yield split

    def _best_test(self, sums: Floats) -> tuple[Test, float]:
        """The test with the least regret where it holds, and what it saves over one that always holds."""
        total, leading, fee = sums[0].sum(), sums.cumsum(1), _LEVEL_PRICE * self._price
        listed, excluded = sums < -fee, sums > fee
        listed[:, OTHER_BIN] = excluded[:, OTHER_BIN] = False
        as_set = [((sums + fee) * listed).sum(1), total - ((sums - fee) * excluded).sum(1)]
        costs = np.where(self._table.is_category, as_set, [leading.min(1), total - leading.max(1)])
        negated, view = divmod(int(costs.argmin()), len(sums))
        if self._table.is_category[view]:
            holds = ~excluded[view] if negated else listed[view]
        elif negated:
            holds = np.arange(N_BINS) > leading[view].argmax()
        else:
            holds = np.arange(N_BINS) <= leading[view].argmin()
        return Test(view, holds), total - costs.min()

    def _best_number(self) -> Sum:
        leading = self._sums[: self._table.n_numbers].cumsum(1)
        negated, view = divmod(int(np.argmin([leading.min(1), leading[:, -1] - leading.max(1)])), len(leading))
        return Sum((view,), (-1.0 if negated else 1.0,))

    def _widened(self, split: Sum) -> Iterator[Sum]:
        """`split` at its best threshold, then with one term more and more."""
        split = self._polished(split) if len(split.terms) > 1 else self._settled(split)
        yield split
        while len(split.terms) < self._most_terms:
            total = split.total(self._table, self._rows)
            centre, spread = total.mean(), total.std()
            if spread <= 1e-9 * abs(centre):
                return
            z = (total - centre) / spread
            near = self._regret * np.exp(-4 * np.square(z - (split.threshold - centre) / spread))
            number, test = self._best_added_number(z, near, split.terms), self._best_added_test(z, near)
            _, term, own_weight, weight = test if test[0] + _WEIGHTED_TEST_PRICE * self._price < number[0] else number
            if not weight:
                return
            weights = (*(own_weight * old / spread for old in split.weights), weight)
            split = self._polished(Sum((*split.terms, term), weights))
            yield split

    def _settled(self, split: Sum) -> Sum:
        totals, costs = threshold_costs(split.total(self._table, self._all_rows), self._all_regret)
        best = int(costs.argmin())
        return Sum(split.terms, split.weights, float(totals[best : best + 2].mean()))

    def _best_added_number(self, z: Floats, near: Floats, used: tuple[Term, ...]) -> tuple[float, Term, float, float]:
        """The regret, the number, and the weights of `z` and of it. `near` is the regret of rows at the boundary."""
        x = self._table.numbers.take(self._rows, axis=0)
        x -= x.mean(0)
        along, variance = z @ x / len(z), np.einsum("rn,rn->n", x, x) / len(z)
        across = variance - along**2  # what a number adds to z
        useful = [view for view in np.flatnonzero(across > 1e-6 * variance).tolist() if view not in used]
        if not useful:
            return np.inf, 0, 1.0, 0.0
        along, spread = along[useful], np.sqrt(across[useful])
        pull = np.abs(((near - near.mean()) @ x)[useful] - along * (near @ z)) / spread
        tried = np.argsort(-pull * self._rng.uniform(0.3, 1, len(useful)))[:_TRIED_NUMBERS]
        added = (x.T[np.array(useful)[tried]] - along[tried, None] * z) / spread[tried, None]
        cost, number, slope = self._best_turn(z, added, _SLOPES)
        best = tried[number]
        weight = slope / spread[best]
        return cost, useful[best], 1 - weight * along[best], weight

    def _best_turn(self, z: Floats, others: Floats, slopes: Floats) -> tuple[float, int, float]:
        """Of all `z + slope * other`, each at its best threshold: the least regret, the other's place, the slope."""
        norms = np.hypot(1, slopes)[:, None]
        steps = _steps((z / norms + (slopes[:, None] / norms) * others[:, None]).reshape(-1, len(z)), _FINE_STEPS)
        steps += _FINE_STEPS * np.arange(len(steps))[:, None]
        sums = np.bincount(steps.ravel(), np.tile(self._regret, len(steps)), len(steps) * _FINE_STEPS)
        costs = sums.reshape(-1, _FINE_STEPS).cumsum(1).min(1)
        other, slope = divmod(int(costs.argmin()), len(slopes))
        return float(costs.min()), other, float(slopes[slope])

    def _polished(self, split: Sum) -> Sum:
        """With its weights turned a little, and then a little less."""
        values, weights = self._table.values(split.terms, self._rows), np.array(split.weights)
        values -= values.mean(1, keepdims=True)
        for scale in (1, 0.25):
            if not (spread := (weights @ values).std()):
                break
            weights = weights / spread
            z = weights @ values
            across = np.eye(len(weights)) - np.outer(values @ z / len(z), weights)  # each term, less its part along z
            across /= np.maximum((across @ values).std(1), 1e-6 * values.std(1) + 1e-30)[:, None]
            _, term, slope = self._best_turn(z, across @ values, scale * _SMALL_SLOPES)
            weights = weights + slope * across[term]
        return self._settled(Sum(split.terms, tuple(weights.tolist())))

    def _best_added_test(self, z: Floats, near: Floats) -> tuple[float, Term, float, float]:
        """A test gives the rows where it holds a threshold on `z` of their own."""
        table, n_views = self._table, len(self._table.views)
        cells = self._slots + (n_views * N_BINS) * _steps(z, _COARSE_STEPS)[:, None]
        sums = np.bincount(cells.ravel(), self._regret.repeat(n_views), _COARSE_STEPS * n_views * N_BINS)
        order = np.tile(np.arange(N_BINS), (n_views, 1))
        by_bin = sums.reshape(_COARSE_STEPS, n_views, N_BINS)
        if table.is_category.any():
            stakes = table.histogram(self._slots, np.abs(near))
            order = _bin_order(table, table.histogram(self._slots, near) / (stakes + self._price + 1e-12))
            by_bin = sums.reshape(_COARSE_STEPS, -1).take(order + N_BINS * np.arange(n_views)[:, None], axis=1)
        held = by_bin.cumsum(2)  # [threshold, view, last bin that holds]
        for step in range(1, _COARSE_STEPS):  # many times faster than cumsum along the first axis
            held[step] += held[step - 1]
        other = held[:, :, -1:] - held
        costs = held.min(0) + other.min(0)
        view, last = divmod(int(costs.argmin()), N_BINS)
        shift = (other[:, view, last].argmin() - held[:, view, last].argmin()) * 2 * _REACH / _COARSE_STEPS
        return costs.min(), _leading_bins(order, -costs), 1.0, float(shift)


def _steps(z: Floats, n_steps: int) -> Index:
    return ((z + _REACH) * (n_steps / (2 * _REACH))).clip(0, n_steps - 1).astype(np.intp)
