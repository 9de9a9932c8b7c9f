"""One model of a job: a pick, or a trial."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.saved import SavedModel
from treetune.search.job.records import Scores
from treetune.search.storage.job import Job

if TYPE_CHECKING:
    from treetune.search.storage.study import Study

DEFAULT_PICK = "best"


@dataclass(frozen=True)
class JobPick:
    """What users write as JOB:PICK, where `pick` is a pick's name or a trial's number."""

    job: Job
    pick: str = DEFAULT_PICK

    @property
    def is_trial(self) -> bool:
        """Whether `pick` is a trial's number."""
        return self.pick.isdecimal()

    def require_exists(self) -> None:
        """Raise an `InputError` that names the choices, unless the job has this model."""
        name = self.job.name
        summary = self.job.store.require_whole()
        if self.is_trial:
            numbers = list(map(str, self._study().complete_numbers())) if summary.trials.complete else []
            if self.pick not in numbers:
                raise unknown_name(f"complete trial of {name!r} numbered", self.pick, numbers)
        elif not summary.picks:
            raise InputError(f"The job {name!r} has no picks: its state is {summary.state}.")
        elif self.pick not in summary.picks:
            raise unknown_name(f"pick of {name!r} called", self.pick, summary.picks)

    def read(self) -> SavedModel:
        """Return the model."""
        return self.job.read_trial(int(self.pick)) if self.is_trial else self.job.read_pick(self.pick)

    def shares(self) -> dict[int, float]:
        """Return the weight of each trial that it is made of, by that trial's number."""
        return (
            {int(self.pick): 1.0} if self.is_trial else self.job.store.read_summary().picks[self.pick].shares_by_trial
        )

    def scores(self) -> Scores:
        """Return what the search measured of it."""
        if not self.is_trial:
            return self.job.store.read_summary().picks[self.pick]
        record = self._study().record(int(self.pick))
        return Scores(val_error=record.rank[0], val_accuracy=record.scores.get("accuracy"))

    def _study(self) -> "Study":
        from treetune.search.storage.study import Study  # a pick is spared the import of Optuna

        return Study(self.job.store)
