"""Running totals of each family's ended trials, so that a proposal costs the same however many there are."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from treetune.models.registry import FAMILIES
from treetune.search.job.records import TrialRecord
from treetune.search.planning.plan import Plan
from treetune.search.sampling.starter_queue import UNTRIED, Standing
from treetune.workers.messages import FIRST_FOLD_ERROR


class Standings:
    """How each family has done so far. All attributes are by its name in the registry.

    Attributes:
        overall: Its best result.
        telling: The same without the configs that are too simple to show what it can do.
        n_ended: Its trials.
        seconds: The time that they took.
        proven: The families that have completed one.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.overall: dict[str, Standing] = defaultdict(lambda: UNTRIED)
        self.telling: dict[str, Standing] = defaultdict(lambda: UNTRIED)
        self.n_ended: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.proven: set[str] = set()

    def catch_up(self, records: Sequence[TrialRecord]) -> None:
        """Count those of the job's ended trials that are new since the last call."""
        for record in records[self.n_ended.total() :]:
            family = record.registered_family
            self.n_ended[family] += 1
            self.seconds[family] += record.seconds
            if record.state == "complete":
                self.proven.add(family)
            if record.state == "failed" or record.error is None:
                continue
            # In a race, most trials have seen only the first fold.
            error = record.metrics.get(FIRST_FOLD_ERROR, record.error) if self._plan.is_raced else record.error
            result = self._plan.limits.excess(record), error
            self.overall[family] = _improved(self.overall[family], result)
            if not FAMILIES[family].is_simple(record.config):
                self.telling[family] = _improved(self.telling[family], result)


def _improved(standing: Standing, result: tuple[float, float]) -> Standing:
    excess, error, n_trials = standing
    return Standing(*result, 1) if standing == UNTRIED else Standing(*min(result, (excess, error)), n_trials + 1)
