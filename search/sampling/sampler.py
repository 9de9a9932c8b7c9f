"""What to try next: the starters, then TPE and variations of the best, with more trials for the families that lead."""

import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from treetune.models.base.family import READABLE
from treetune.models.settings.space import Params
from treetune.search.job.records import TrialRecord
from treetune.search.planning.plan import Plan
from treetune.search.sampling.family_sampler import FamilySampler
from treetune.search.sampling.proposal import Proposal, kind_of

_FAILURES_TO_DROP_A_FAMILY = 3
_TRIALS_FOR_EACH_READABLE = 16
_FAR_BEHIND = 1.05
# A readable tree is one model, which gains more from a long trial than from a choice among short ones.
_FIRST_READABLE_TIME, _ONLY_READABLE_TIME = 0.4, 4.0
# Where cores are slow for the table, the best family gains more by finishing its epochs than by one more trial.
_LEADER_TIME = 1.7
# With many lanes TPE has learned little between two trials, and would take most of the coordinator's time.
_LANES_FOR_EACH_VARIATION = 8


class Sampler:
    def __init__(self, plan: Plan, seed: int, n_lanes: int = 1) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan, self._rng = plan, random.Random(seed)
        plans = {kind_of(name, {READABLE: family is plan.readable}): family for name, family in plan.families.items()}
        self._contenders = list(plans)
        self._starters = _in_order({kind: family.starters() for kind, family in plans.items()}, plan.is_timed)
        self._favourite = self._starters[0][0] if self._starters else None
        self._aside = None
        """The readable form, if it is searched beside the contenders for the best pick."""
        if plan.readable and plan.readable not in plans.values():
            self._aside = kind_of(plan.readable.family.name, {READABLE: True})
            plans[self._aside] = plan.readable
        self._models = {kind: FamilySampler(kind, family, plan.limits, self._rng) for kind, family in plans.items()}
        self._n_begun: Counter[str] = Counter()
        self._tpe_one_in = 2 + n_lanes // _LANES_FOR_EACH_VARIATION
        self._tried: list[dict[str, Any]] = []
        self._to_repeat: list[Proposal] = []
        self._repeated: list[Proposal] = []
        self._failures: dict[str, list[TrialRecord]] = defaultdict(list)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """None if every family does nothing but fail."""
        kinds = [kind for kind in self._contenders if self._works(kind, records)]
        if not kinds:
            return None
        if self._to_repeat:
            return self._to_repeat.pop()
        proposal = self._readable_if_due(records) or self._contender(kinds, records)
        self._n_begun[proposal.kind] += 1
        if self._plan.limits.one_model:
            return replace(proposal, time_factor=_ONLY_READABLE_TIME)
        return replace(proposal, time_factor=_LEADER_TIME) if proposal.kind == self._leader(records) else proposal

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        failures = self._failures[proposal.kind]
        if record.state != "failed":
            failures.clear()
            self._models[proposal.kind].observe(proposal, record)
        elif not failures or record.started >= failures[-1].started + failures[-1].seconds:
            failures.append(record)  # trials that a dying node takes with it count as one

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """A trial from before the job was resumed. What failed then gets a new chance."""
        if record.state != "failed":
            self._tried.append(trial.params)
            self._n_begun[kind := kind_of(record.family, record.config)] += 1
            self._models[kind].observe(trial, record)

    def repeat(self, proposal: Proposal) -> None:
        """Once, for a config that lost its worker, which need not have been its own fault."""
        if proposal not in self._repeated:
            self._repeated.append(proposal)
            self._to_repeat.append(proposal)

    def _readable_if_due(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """Second, so that even a short search has one, and then now and again."""
        if self._aside is None or not self._works(self._aside, records):
            return None
        n_own = self._n_begun[self._aside] - len(self._failures[self._aside])
        if self._n_begun.total() <= _TRIALS_FOR_EACH_READABLE * n_own:
            return None
        proposal = self._models[self._aside].starter_or_sample(max(n_own - 1, 0))
        return proposal if n_own else replace(proposal, time_factor=_FIRST_READABLE_TIME)

    def _contender(self, kinds: list[str], records: Sequence[TrialRecord]) -> Proposal:
        if self._plan.is_random:
            return self._models[self._rng.choice(kinds)].at_random()
        standings = {kind: self._standing(kind, records) for kind in kinds}
        least = min((error for excess, error in standings.values() if error and not excess), default=math.inf)

        def is_far_behind(kind: str) -> bool:
            return standings[kind][1] > _FAR_BEHIND * least

        while self._starters:
            kind, params = self._starters.popleft()
            # Starters aim at accuracy, so after one misses the limits, or is far behind, the others would be too.
            if kind not in kinds or standings[kind][0] or (self._plan.is_timed and is_far_behind(kind)):
                continue
            if (proposal := self._models[kind].fixed(params)).params not in self._tried:
                return proposal
        # Leaders get most of the trials, and no family gets none.
        ranked = sorted(kinds, key=standings.__getitem__)
        kind = self._rng.choices(ranked, weights=[1 / rank**1.5 for rank in range(1, len(ranked) + 1)])[0]
        model = self._models[kind]
        return model.vary() if self._n_begun[kind] % self._tpe_one_in else model.sample()

    def _leader(self, records: Sequence[TrialRecord]) -> str | None:
        """The kind whose trials may take longer: the best so far, or at first the one that starts."""
        is_table = all(family.problem.input_kind == "table" for family in self._plan.families.values())
        if self._plan.is_random or not (self._plan.is_timed and is_table):
            return None
        standings = {kind: self._standing(kind, records) for kind in self._contenders}
        ranked = [kind for kind, (_, error) in standings.items() if error]
        return min(ranked, key=standings.__getitem__, default=self._favourite)

    def _standing(self, kind: str, records: Sequence[TrialRecord]) -> tuple[float, float]:
        """The best trial's excess over the limits, and its error. A kind with no result yet leads."""
        own = (
            r for r in records if r.state != "failed" and r.error is not None and kind_of(r.family, r.config) == kind
        )
        return min(((self._plan.limits.excess(record), record.rank[0]) for record in own), default=(0.0, 0.0))

    def _works(self, kind: str, records: Sequence[TrialRecord]) -> bool:
        has_worked = any(r.state == "complete" and kind_of(r.family, r.config) == kind for r in records)
        return len(self._failures[kind]) < _FAILURES_TO_DROP_A_FAMILY * (3 if has_worked else 1)


def _in_order(starters: Mapping[str, list[Params]], is_timed: bool) -> deque[tuple[str, Params]]:
    """The families take turns. Against the clock, one that offers more starters comes sooner and more often."""
    placed = [
        ((place + 2) / len(own) if is_timed else place, kind, params)
        for kind, own in starters.items()
        for place, params in enumerate(own)
    ]
    return deque((kind, params) for _, kind, params in sorted(placed, key=lambda entry: entry[0]))
