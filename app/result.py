"""What a search returns in Python."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from treetune.display import SearchDisplay
from treetune.display.wording import clock, trial_counts
from treetune.search.control import jobs
from treetune.search.errors import SearchFailedError
from treetune.search.job.records import GUESSING, JobSummary, Watcher

if TYPE_CHECKING:
    import pandas as pd

    from treetune.models.predictor import Predictor


class SearchResult(JobSummary):
    """A job's progress or result: the fields of `treetune search --json`, as attributes. A notebook draws it."""

    def load(self, pick: str | int = "best") -> "Predictor":
        """Load one of the job's models.

        Args:
            pick: A pick's name, or a complete trial's number.
        """
        from treetune.models.predictor import Predictor
        from treetune.search.control.references import find_pick

        return Predictor(find_pick(f"{self.job}:{pick}").read())

    def wait(self, progress: bool = True) -> "SearchResult":
        """Follow a submitted job to its end, and return its result.

        Args:
            progress: Whether to show the progress and the leaderboard on stderr.

        Raises:
            SearchFailedError: The search ended without a model.
        """
        return follow_to_picks(jobs.find_job(self.job).wait, progress)

    def leaderboard(self) -> "pd.DataFrame":
        """Return a row for each pick, each baseline and each complete trial, in that order and the best trial first.

        Returns:
            `name`, which `load` takes but for a baseline's; `kind`; `model`, in words; and its errors, size and speed.
        """
        from treetune.search.results.frames import leaderboard_frame
        from treetune.search.storage.study import Study

        return leaderboard_frame(
            self, Study(jobs.find_job(self.job).store).complete_records() if self.trials.complete else []
        )

    def oof_predictions(self, pick: str | int = "best") -> "pd.DataFrame":
        """Return the predictions that a model was chosen by, each from the folds that did not train on that row.

        Args:
            pick: A pick's name, or a complete trial's number.

        Returns:
            `fold`, `actual` and the columns of `predict_frame`, for the validation rows. The index is each row's
            position in the data, counted from 0. Those of a validation file follow the others.
        """
        from treetune.inputs.dataset import Dataset
        from treetune.search.control.references import find_pick
        from treetune.search.results.frames import out_of_fold_frame
        from treetune.search.storage.trial_store import StoredTrials

        chosen = find_pick(f"{self.job}:{pick}")
        shares = chosen.shares()
        with chosen.job.files(shares) as folder:
            predicted = StoredTrials(folder).blended_predictions(shares)
            return out_of_fold_frame(chosen.read(), Dataset.load(folder.dataset), predicted)

    def __repr__(self) -> str:
        from treetune.models.metrics import error_name

        best = f"; best {error_name(self.metric)} {self.picks['best'].val_error:.4g}" if self.picks else ""
        return f"<SearchResult {self.job}: {self.state}, {trial_counts(self)}{best}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from treetune.models.report import Section
        from treetune.reports.pages import as_frame
        from treetune.reports.report_page import as_html
        from treetune.search.reporting.picks import picks_sections

        sections = picks_sections(self) if self.picks else []
        sections += [Section("Warnings", warnings=self.warnings)] if self.warnings else []
        state = f"It is {self.state}, after {clock(self.seconds)}. Trials: {trial_counts(self)}."
        return as_frame(as_html(f"Search {self.job}", [state], sections))


def follow_to_picks(follow: Callable[[Watcher], JobSummary], progress: bool) -> SearchResult:
    """Show a job to its end, and return its result or raise `SearchFailedError`. `follow` runs it, or waits for it."""
    with SearchDisplay(quiet=not progress) as display:
        summary = follow(display.update)
        display.finish(summary)
    if not summary.picks:
        raise SearchFailedError(summary.error or f"The job was {summary.state} before any trial finished.")
    if not progress and summary.is_guessing(summary.picks["best"]):  # nothing else has been shown
        warnings.warn(f"The best pick of {summary.job} {GUESSING}.", stacklevel=3)
    return as_result(summary)


def as_result(summary: JobSummary) -> SearchResult:
    """Give a job's summary the methods of a result."""
    return SearchResult(**dict(summary))
