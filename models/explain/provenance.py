"""What a saved model remembers of the search that made it. The names of the fields are the keys of its JSON."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


def estimate_mark(refitted: bool, is_ensemble: bool) -> str:
    """Return the sign before a validation error that was not measured on the very model that ships, or nothing."""
    if not refitted:
        return ""
    return "‡ " if is_ensemble else "† "


def estimate_notes(marks: Collection[str], n_folds: int) -> list[str]:
    """Say what each of these signs means, in a search with that many folds."""
    estimate = "An estimate from held-out rows" if n_folds == 1 else "A cross-validated estimate"
    notes = {
        "† ": f"{estimate}: the pick itself was then fitted on all rows.",
        "‡ ": f"{estimate}, for the ensemble without those of its models that were then fitted on all rows.",
    }
    return [mark + note for mark, note in notes.items() if mark in marks]


@dataclass(frozen=True)
class Standing:
    """How one of a search's models did. Scores that were not measured are None.

    Args:
        name: That of the pick or the baseline.
        model: What it is, in a few words.
        is_baseline: Whether it is no pick.
        refitted: Whether it was fitted on all rows, so that its validation scores are a cross-validated estimate.
        is_ensemble: Whether it is several models, of which `refitted` then means some.
    """

    name: str
    model: str
    is_baseline: bool
    refitted: bool
    val_error: float
    val_accuracy: float | None
    test_error: float | None
    test_accuracy: float | None
    is_ensemble: bool = False


@dataclass(frozen=True)
class Provenance:
    """Where a pick comes from.

    Args:
        job: The job's name, or nothing for an estimator's search.
        pick: The pick's name.
        date: When the job was started, in ISO 8601 and UTC.
        treetune_version: That which ran it.
        data: The training data's path or URI, without credentials, or nothing for data that was in memory.
        data_digest: Of the encoded rows and targets.
        validation: As `data`, for a table of validation rows. None if they were split off.
        validation_rows: How many there are.
        folds: How many sets they make.
        test: As `data`, for the test data. None if there was none.
        test_rows: How many it has.
        model_digest: That by which the registry knows the model. Nothing for an ensemble or a model of images.
        metric: What the errors are of.
        standings: This pick, the search's `best` and other printed picks, and the baselines.
        notes: What the search had to say of this pick.
        test_copies: How many of a table's test rows equal one of the search's own, in inputs and target.
        time: The column whose latest rows validated, if one did.
        group: The column whose equal values stayed in one fold.
        weight: The column that said how much each row counts.
        budget: The job's seconds, if they were given.
        max_params: Its limit on a pick's size.
        split_digest: Of its folds and weights.
        block_errors: The pick's error on each of some blocks of the validation rows, which are the same for one split.
    """

    job: str
    pick: str
    date: str
    treetune_version: str
    data: str
    data_digest: str
    validation: str | None
    validation_rows: int
    folds: int
    test: str | None
    test_rows: int
    model_digest: str
    metric: str
    standings: tuple[Standing, ...]
    notes: tuple[str, ...]
    test_copies: int = 0
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    budget: float | None = None
    max_params: int | None = None
    split_digest: str = ""
    block_errors: tuple[float, ...] = ()

    @property
    def own_standing(self) -> Standing:
        """That of the pick itself."""
        return next(each for each in self.standings if each.name == self.pick and not each.is_baseline)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild what `dataclasses.asdict` turned into `stored`. Keys that a later release added are passed over."""
        standings = tuple(Standing(**_known(Standing, standing)) for standing in stored["standings"])
        return cls(**{**_known(cls, stored), "standings": standings, "notes": tuple(stored["notes"])})


def _known(record: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: stored[field.name] for field in fields(record) if field.name in stored}
