"""The starters that a search has yet to try."""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from treetune.models.settings.space import Params
from treetune.search.planning.plan import Plan

_FAR_BEHIND = 1.05
# In a race a poor starter costs only its heat, and a model that is well behind may still help an ensemble.
_FAR_BEHIND_IN_A_RACE = 1.5
_TRIALS_TO_JUDGE_BY_IN_A_RACE = 2


class Standing(NamedTuple):
    """A family's best trial so far. Standings sort best first."""

    excess: float
    """Over the limits."""
    error: float
    n_trials: int
    """How many it is the best of."""


UNTRIED = Standing(0.0, -math.inf, 0)
"""It leads, so that it is tried soon."""


class StarterQueue:
    """All families' starters: against the clock in their turns, and otherwise one family's after another's.

    Attributes:
        first_family: Whose starter comes first, if there are any.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        placed = [
            (turn if plan.is_timed else place, own.family.name, params)
            for own in plan.families.values()
            for place, (turn, params) in enumerate(own.starters_by_turn().items())
        ]
        self._waiting = deque((family, params) for _, family, params in sorted(placed, key=lambda entry: entry[0]))
        self.first_family = self._waiting[0][0] if self._waiting else None

    def take(self, standings: Mapping[str, Standing]) -> tuple[str, Params] | None:
        """Return the next starter and its family, or None. Those of a family without a standing are passed over."""
        within_limits = [standing for standing in standings.values() if standing.n_trials and not standing.excess]
        least_error = min((standing.error for standing in within_limits), default=math.inf)
        while self._waiting:
            family, params = self._waiting.popleft()
            if family in standings and not self._is_hopeless(standings[family], least_error):
                return family, params
        return None

    def _is_hopeless(self, standing: Standing, least_error: float) -> bool:
        """Starters aim at accuracy, so after some miss the limits, or are far behind, the others would be too."""
        if standing.excess:
            return True
        if self._plan.is_raced:
            is_known = standing.n_trials >= _TRIALS_TO_JUDGE_BY_IN_A_RACE
            return is_known and standing.error > _FAR_BEHIND_IN_A_RACE * least_error
        return self._plan.is_timed and standing.error > _FAR_BEHIND * least_error
