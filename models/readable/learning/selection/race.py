"""A race of forms and sizes, fold by fold. Those that fall behind, or for which there is no time, drop out."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.forms import LEAST_OBLIQUE_GAIN, Contender, Form, choose_simplest, is_behind
from treetune.models.readable.learning.binning import Floats
from treetune.models.readable.learning.fitting import Draft, TreeFitter
from treetune.models.readable.learning.hard_tree import count_leaves
from treetune.models.training.deadline import Deadline

_STANDARD_ERRORS_TO_DROP_OUT = 2.5
_PATIENCE = 4  # a form is grown to so many times its best size
_LEAST_LEAVES = 4  # the first form and CART's get so far, however short the time
_GRACE = 1.5  # a fold is cut short only once it takes so many times as long as the last
_SPARE_FITS = 1.5  # on the first fold a form may take the time of one fold, if there were so many more


@dataclass(eq=False)
class Entrant:
    """One form at one size, with its tree and its validation rows' losses on each fold that it has run."""

    form: Form
    n_leaves: int
    drafts: list[Draft] = field(default_factory=list)
    losses: list[Floats] = field(default_factory=list)
    growth_seconds: float = 0.0
    """What one fold takes to grow to this size. The form's smaller sizes come with it."""
    own_seconds: float = 0.0
    """What one fold takes beyond that."""

    def row_losses(self, n_folds: int) -> Floats:
        """Return the losses of the first folds' rows."""
        return np.concatenate(self.losses[:n_folds])


class Race:
    """Cross-validates many forms at many sizes in about the time of a few.

    Args:
        problem: The task.
        fitter_of: Returns a fold's fitter.
        n_folds: How many there are.
        max_leaves: By kind of leaf.

    Attributes:
        entrants: All that have run a fold, also those that dropped out.
    """

    def __init__(
        self, problem: Problem, fitter_of: Callable[[int], TreeFitter], n_folds: int, max_leaves: dict[str, int]
    ) -> None:
        self.entrants: list[Entrant] = []
        self._problem = problem
        self._fitter_of = fitter_of
        self._n_folds = n_folds
        self._max_leaves = max_leaves

    def run(self, forms: Sequence[Form], first_fold_ends: Deadline, aim: Deadline, stop: Deadline) -> Entrant:
        """Race the forms, against any that have finished before, and return the entrant to ship.

        Args:
            forms: Those with plain splits are all tried, and the others while there is time.
            first_fold_ends: No other form is started after it.
            aim: The field is cut down to what can finish by then. The leader runs on in any case.
            stop: When even the leader's trees must be done.
        """
        running = [entrant for entrant in self.entrants if len(entrant.losses) == self._n_folds]
        waiting = list(forms)
        while waiting:
            form = min(waiting, key=partial(self._turn, running=running))
            waiting.remove(form)
            if form.splits == "plain" or first_fold_ends.seconds_left or not running:
                deadline = stop.within(self._seconds_to_enter(running, stop))
                running += self._enter(form, deadline, must_finish=not running or bool(form.cart_leaf_rows))
        for fold in range(1, self._n_folds):
            running = self._survivors(running, fold, aim.seconds_left / (self._n_folds - fold))
            self._run_fold(running, fold, stop.seconds_left / (self._n_folds - fold))
        return running[choose_simplest([self._contender(entrant, self._n_folds) for entrant in running])]

    def error(self, entrant: Entrant, n_folds: int) -> float:
        """Return the log loss or the root mean squared error on the first folds."""
        loss = float(entrant.row_losses(n_folds).mean())
        return loss if self._problem.task == "classification" else math.sqrt(loss)

    def _turn(self, form: Form, running: list[Entrant]) -> float:
        """Order the forms: plain splits first, and then those with the kind of leaf that has done best."""
        if form.splits == "plain":
            return -math.inf
        return min((self.error(each, 1) for each in running if each.form.leaves == form.leaves), default=math.inf)

    def _seconds_to_enter(self, running: list[Entrant], stop: Deadline) -> float:
        """Return how long a form may take on the first fold, so that it or the leader can still run the others."""
        leaders = sorted(running, key=lambda entrant: self.error(entrant, 1))[:1]
        spare_seconds = stop.seconds_left - (self._n_folds - 1) * _seconds_a_fold(leaders, 1)
        return min(stop.seconds_left / (self._n_folds + _SPARE_FITS), spare_seconds)

    def _enter(self, form: Form, deadline: Deadline, must_finish: bool) -> list[Entrant]:
        """Grow a form on the first fold, size by size, until it stops growing or overfits."""
        entered: list[Entrant] = []
        growth_seconds = 0.0
        for n_leaves in self._sizes(form):
            is_needed = must_finish and (n_leaves <= _LEAST_LEAVES or not entered)
            if not (is_needed or deadline.seconds_left):
                break
            entrant = Entrant(form, n_leaves)
            growth_seconds = self._fit(entrant, 0, growth_seconds, deadline, Deadline() if is_needed else deadline)
            n_grown = count_leaves(entrant.drafts[0].tree)
            if not (is_needed or deadline.seconds_left):
                entrant.n_leaves = n_grown  # the other folds would have no time for more either
            entered.append(entrant)
            best = min(entered, key=lambda each: self.error(each, 1))
            overfits = n_leaves >= _PATIENCE * best.n_leaves and is_behind(entrant.losses[0], best.losses[0], 1)
            if n_grown < n_leaves or overfits:
                break
        self.entrants += entered
        return entered

    def _sizes(self, form: Form) -> list[int]:
        """List the numbers of leaves to try: the powers of two, those halfway between, and the limit."""
        limit = self._max_leaves[form.leaves]
        sizes = {2**power for power in range(limit.bit_length())}
        if self._fitter_of(0).puts_off_formulas(form):  # each size costs a fit of all its leaves
            sizes = {size for size in sizes if self._problem.n_outputs / 4 <= size <= limit / 1.5}
        else:
            sizes |= {3 * size for size in sizes}
        return sorted({size for size in sizes if size < limit} | {limit})

    def _run_fold(self, entrants: list[Entrant], fold: int, seconds: float) -> None:
        """Run a later fold for the entrants that have not. One tree cut short would spoil the trial's error."""
        hurry = Deadline().within(seconds)
        stop = Deadline().within(max(seconds, _GRACE * _seconds_a_fold(entrants, fold)))
        due = [entrant for entrant in entrants if len(entrant.losses) == fold]
        growth_seconds: dict[Form, float] = {}
        for entrant in sorted(due, key=lambda entrant: entrant.n_leaves):
            form = entrant.form
            growth_seconds[form] = self._fit(entrant, fold, growth_seconds.get(form, 0.0), hurry, stop)

    def _fit(self, entrant: Entrant, fold: int, seconds_so_far: float, hurry: Deadline, stop: Deadline) -> float:
        """Fit and score an entrant on a fold. Return the time that its form has then taken to grow."""
        fitter = self._fitter_of(fold)
        began = time.perf_counter()
        draft = fitter.grow(entrant.form, entrant.n_leaves, hurry, stop)
        grown = time.perf_counter()
        draft = fitter.with_formulas(draft, entrant.form, stop)
        entrant.drafts.append(draft)
        entrant.losses.append(fitter.validation_losses(draft))
        entrant.growth_seconds = seconds_so_far + grown - began
        entrant.own_seconds = time.perf_counter() - grown
        return entrant.growth_seconds

    def _survivors(self, running: list[Entrant], n_folds: int, seconds_a_fold: float) -> list[Entrant]:
        """Keep the most promising entrants that fit into the time, of those that are not clearly behind."""

        def handicapped_error(entrant: Entrant) -> float:
            return self.error(entrant, n_folds) * (1 + 2 * LEAST_OBLIQUE_GAIN * (entrant.form.splits == "oblique"))

        ranked = sorted(running, key=handicapped_error)
        leader_losses = ranked[0].row_losses(n_folds)
        kept = ranked[:1]
        if ranked[0].form.splits == "oblique":  # it has to beat the best of the others clearly, so that one runs too
            upright = next((entrant for entrant in ranked if entrant.form.splits != "oblique"), None)
            if upright is not None and not is_behind(upright.row_losses(n_folds), leader_losses, 2):
                kept.insert(0, upright)
                if _seconds_a_fold(kept, n_folds) > seconds_a_fold:
                    kept.pop()
        for entrant in ranked:
            if entrant in kept or is_behind(entrant.row_losses(n_folds), leader_losses, _STANDARD_ERRORS_TO_DROP_OUT):
                continue
            if _seconds_a_fold([*kept, entrant], n_folds) <= max(
                seconds_a_fold, 1.1 * _seconds_a_fold(kept[:1], n_folds)
            ):
                kept.append(entrant)
        return kept

    def _contender(self, entrant: Entrant, n_folds: int) -> Contender:
        size = float(np.mean([draft.size for draft in entrant.drafts]))
        is_oblique = entrant.form.splits == "oblique"
        return Contender(self.error(entrant, n_folds), size, is_oblique, partial(entrant.row_losses, n_folds))


def _seconds_a_fold(entrants: list[Entrant], fold: int) -> float:
    """Estimate the time that a fold takes for those of the entrants that have not run it."""
    due = [entrant for entrant in entrants if len(entrant.losses) == fold]
    growth_seconds = {each.form: each.growth_seconds for each in sorted(due, key=lambda each: each.n_leaves)}
    return sum(growth_seconds.values()) + sum(entrant.own_seconds for entrant in due)
