"""What to try next: the starters, then TPE and variations of the best, with more trials for the families that lead."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from treetune.search.job.records import TrialRecord
from treetune.search.planning.plan import Plan
from treetune.search.sampling.family_sampler import FamilySampler
from treetune.search.sampling.proposal import Proposal
from treetune.search.sampling.standings import Standings
from treetune.search.sampling.starter_queue import UNTRIED, Standing, StarterQueue

_FAILURES_TO_DROP_A_FAMILY = 3
_TRIALS_FOR_EACH_SIDE_TRIAL = 16
# A family's own pick is one model, which gains more from a long trial than from a choice among short ones.
_ONLY_PICK_TIME = 4.0
# Where cores are slow for the table, the best family gains more by finishing its epochs than by one more trial.
_LEADER_TIME = 1.7
# With many lanes TPE has learned little between two trials, and would take most of the coordinator's time.
_LANES_FOR_EACH_VARIATION = 8


class Sampler:
    """Chooses the family of each trial, and has that family's own sampler draw the config.

    Args:
        plan: The families and their spaces.
        seed: Fixes every draw.
        n_lanes: How many trials run at once.
    """

    def __init__(self, plan: Plan, seed: int, n_lanes: int = 1) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan = plan
        self._rng = random.Random(seed)
        self._contenders = [own.family.name for own in plan.families.values()]
        self._side_families = [own.family.name for own in plan.side_plans]
        self._samplers = {own.family.name: FamilySampler(own, plan.limits, self._rng) for own in plan.all_plans}
        self._starters = StarterQueue(plan)
        self._standings = Standings(plan)
        self._sound_starts = deque(plan.families.values() if plan.starts_soundly else ())
        self._n_begun: Counter[str] = Counter()
        self._trials_for_each_tpe_draw = 2 + n_lanes // _LANES_FOR_EACH_VARIATION
        self._tried_before_resume: list[dict[str, Any]] = []
        self._to_repeat: list[Proposal] = []
        self._repeated: list[Proposal] = []
        self._failures: dict[str, list[TrialRecord]] = defaultdict(list)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """Return the next config, given the trials that have ended, or None if every family does nothing but fail."""
        self._standings.catch_up(records)
        families = [family for family in self._contenders if self._works(family)]
        if not families:
            return None
        if self._to_repeat:
            return self._to_repeat.pop()
        sound_start = self._next_sound_start()
        if sound_start:
            return sound_start
        proposal = self._side_trial_if_due() or self._contender(families)
        self._n_begun[proposal.family.name] += 1
        if self._plan.limits.one_model:
            return replace(proposal, time_factor=_ONLY_PICK_TIME)
        if proposal.family.name == self._leader():
            return replace(proposal, time_factor=_LEADER_TIME)
        return proposal

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        """Learn from how a proposed trial ended."""
        failures = self._failures[proposal.family.name]
        if record.state != "failed":
            failures.clear()
            self._samplers[proposal.family.name].observe(proposal, record)
        elif not failures or record.started >= failures[-1].started + failures[-1].seconds:
            failures.append(record)  # trials that a dying node takes with it count as one

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """Learn from a trial that ended before the job was resumed. What failed then gets a new chance."""
        if record.state != "failed":
            self._tried_before_resume.append(trial.params)
            self._n_begun[record.registered_family] += 1
            self._samplers[record.registered_family].observe(trial, record)

    def repeat(self, proposal: Proposal) -> None:
        """Propose once more a config that lost its worker, which need not have been its own fault."""
        if proposal not in self._repeated:
            self._repeated.append(proposal)
            self._to_repeat.append(proposal)

    def _next_sound_start(self) -> Proposal | None:
        """Propose what gives the job a sound model at once. It does not count as its family's turn."""
        while self._sound_starts:
            own = self._sound_starts.popleft()
            params = own.sound_start()
            proposal = None if params is None else self._samplers[own.family.name].fixed(params)
            if proposal and proposal.params not in self._tried_before_resume:
                return replace(proposal, is_starter=True)
        return None

    def _side_trial_if_due(self) -> Proposal | None:
        """Try for each family's own pick right after the first trial, so that a short search has it, then seldom."""
        for family in self._side_families:
            n_own = self._n_begun[family] - len(self._failures[family])
            if self._is_due(family, n_own) and self._works(family):
                proposal = self._samplers[family].starter_or_sample(max(n_own - 1, 0))
                pick = proposal.family.pick
                return replace(proposal, time_factor=pick.first_trial_time) if pick and not n_own else proposal
        return None

    def _is_due(self, side_family: str, n_own: int) -> bool:
        """Go by the count of trials. In a race, where most are short heats, go by their time as well."""
        if self._n_begun.total() <= _TRIALS_FOR_EACH_SIDE_TRIAL * n_own:
            return False
        if not (self._plan.is_raced and n_own):
            return True
        seconds = self._standings.seconds
        have_ended = self._standings.n_ended[side_family] >= n_own
        return have_ended and sum(seconds.values()) >= _TRIALS_FOR_EACH_SIDE_TRIAL * seconds.get(side_family, 0.0)

    def _contender(self, families: list[str]) -> Proposal:
        if self._plan.is_random:
            return self._samplers[self._rng.choice(families)].at_random()
        starter = self._next_starter({family: self._standings.telling[family] for family in families})
        if starter:
            return starter
        # Leaders get most of the trials, and no family gets none.
        ranked = sorted(families, key=self._standings.overall.__getitem__)
        [family] = self._rng.choices(ranked, weights=[1 / rank**1.5 for rank in range(1, len(ranked) + 1)])
        sampler = self._samplers[family]
        return sampler.vary() if self._n_begun[family] % self._trials_for_each_tpe_draw else sampler.sample()

    def _next_starter(self, standings: Mapping[str, Standing]) -> Proposal | None:
        while starter := self._starters.take(standings):
            family, params = starter
            proposal = self._samplers[family].fixed(params)
            if proposal.params not in self._tried_before_resume:
                return replace(proposal, is_starter=True)
        return None

    def _leader(self) -> str | None:
        """Name the family whose trials may take longer: the best so far, or at first the one that starts."""
        is_table = all(own.problem.input_kind == "table" for own in self._plan.families.values())
        if self._plan.is_random or not (self._plan.is_timed and is_table):
            return None
        standings = {family: self._standings.telling[family] for family in self._contenders}
        tried = [family for family, standing in standings.items() if standing != UNTRIED]
        return min(tried, key=standings.__getitem__, default=self._starters.first_family)

    def _works(self, family: str) -> bool:
        """Say whether the family is still worth trying. One that has completed a trial may fail more often."""
        return len(self._failures[family]) < _FAILURES_TO_DROP_A_FAMILY * (3 if family in self._standings.proven else 1)
