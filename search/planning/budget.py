"""How a job's time is shared out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from treetune.inputs.problem import InputKind
from treetune.models.training.deadline import Deadline
from treetune.search.job.records import TrialRecord

_WRAP_UP_SECONDS = 1.5
_WRAP_UP_SHARE = 0.005
_LEAST_USEFUL_SECONDS = 1.5
_OVERRUN_SECONDS = 1.5
_ENSEMBLE_TRIALS = 6
_SECONDS_A_FROZEN_PARAMETER = 3e-7
_SCORING_GRACE = 0.08
_TRIAL_SECONDS_IN_A_MINUTE = {"table": 14, "image": 110}


@dataclass(frozen=True)
class Budget:
    """A job's `seconds` from the moment `started`, or its count of `trials`, and what its end will take of them."""

    started: float
    seconds: float
    trials: int | None
    lanes: int
    """How many trials run at once."""
    n_test_rows: int
    start_seconds: float = 0.0
    """How long Ray took to start. A machine that starts slowly also wraps up slowly."""
    frozen_params: int = 0
    """The size of the pretrained backbones, of which each pick is saved and logged with a copy."""

    @property
    def seconds_left(self) -> float:
        """Until the job must be over."""
        return Deadline(self.started + self.seconds).seconds_left

    def training_deadline(self, records: Sequence[TrialRecord]) -> Deadline:
        """Return when training must end, for the picks to be selected, scored and logged within the budget."""
        if math.isinf(self.seconds):
            return Deadline()
        complete = [record for record in records if record.state == "complete"]
        leaders = sorted(complete, key=lambda record: record.rank)[:_ENSEMBLE_TRIALS]
        scoring = _SECONDS_A_FROZEN_PARAMETER * self.frozen_params
        scoring += self.n_test_rows * sum(record.seconds_per_row for record in leaders)
        logging = max(_WRAP_UP_SECONDS, min(self.start_seconds / 2, 8)) + _WRAP_UP_SHARE * self.seconds
        wrap_up = min(logging + scoring, max(_WRAP_UP_SECONDS, self.seconds / 4))
        return Deadline(self.started + self.seconds - wrap_up)

    def allowance(self, deadline: Deadline, n_ended: int, input_kind: InputKind, factor: float = 1.0) -> float | None:
        """Return the seconds that a trial starting now may take, or None if too few are left to be of use.

        Args:
            deadline: When all training must end.
            n_ended: How many of a counted number of trials are over.
            input_kind: Trials on images get longer.
            factor: Scales the seconds, but never beyond an even share of a counted number of trials.
        """
        left = deadline.seconds_left
        if left < _LEAST_USEFUL_SECONDS:
            return None
        if self.trials is not None:
            fair = min(factor, 1) * left / math.ceil(max(self.trials - n_ended, 1) / self.lanes)
        else:
            # A longer budget goes half to longer trials and half to more of them, on a log scale.
            fair = factor * _TRIAL_SECONDS_IN_A_MINUTE[input_kind] * math.sqrt(self.seconds / 60)
        return left if left < 1.4 * fair else max(fair, _LEAST_USEFUL_SECONDS)

    def scoring_seconds_per_row(self) -> float:
        """Return how slow the best pick may be, for its test rows to be scored about in time."""
        if not self.n_test_rows:
            return math.inf
        return max(self.seconds_left, _SCORING_GRACE * self.seconds) / self.n_test_rows

    def is_overrun(self, deadline: Deadline) -> bool:
        """Say whether the trials that are still running with this deadline must be given up."""
        return Deadline(deadline.at + _OVERRUN_SECONDS + _WRAP_UP_SHARE * self.seconds).seconds_left == 0
