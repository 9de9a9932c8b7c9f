"""What a pick holds and says, with its trial's refit and without."""

import shutil

import pytest
from without_coordinator import new_job

from treetune.models.metrics import get_metric
from treetune.models.saved import SavedModel
from treetune.search.job.records import DataSummary, JobSummary
from treetune.search.planning.limits import Limits
from treetune.search.results.leaderboard import Leaderboard, footnotes
from treetune.search.results.picks import save_picks
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import FIRST_FOLD_ERROR, Report
from treetune.workers.trial import Trial


class Searched:
    """One linear trial, and its refit."""

    def __init__(self, folds):
        settings = {"families": "ant", "set": {"ant.linear": True}}
        trials, self.dataset = new_job(trials=1, folds=folds, **settings)
        while trials.wants_more and (order := trials.begin()):
            trials.handle_report(order.number, Report(Trial(order, self.dataset).carry_out(), 0.1))
        self.complete = trials.complete
        self.folder = JobFolder.named("job")

    def summary(self, **limits):
        picks = save_picks(self.folder, self.complete, self.dataset, None, get_metric("log_loss"), Limits(**limits))
        return JobSummary(
            job="job", tracking_uri="", budget=1, picks=picks, data=DataSummary(folds=self.dataset.n_folds)
        )

    def saved(self, pick):
        return SavedModel.read(self.folder.pick(pick))


def test_single_is_the_refit_and_an_ensemble_gives_it_half_of_its_trials_share():
    searched = Searched(folds=4)
    summary = searched.summary()
    [refit] = StoredTrials(searched.folder).refit(0).members
    assert [member.weights for member in searched.saved("single").members] == [refit.weights]
    assert searched.saved("best").shares == pytest.approx([0.125] * 4 + [0.5])
    assert summary.picks["best"].params == 5 * summary.picks["single"].params
    assert summary.picks["single"].val_error == searched.complete[0].error

    best, single, _ = Leaderboard.of(summary).picks
    assert (best.model, best.mark, single.mark) == ("ensemble of 5", "‡ ", "† ")
    assert footnotes(summary) == [
        "† A cross-validated estimate: the pick itself was then fitted on all rows.",
        "‡ A cross-validated estimate, for the ensemble without those of its models that were then fitted on all rows.",
    ]


def test_an_ensemble_within_a_limit_takes_no_refit():
    picks = Searched(folds=2).summary(params=10_000).picks
    assert (picks["best"].refitted, picks["best"].refits, picks["single"].refitted) == (False, 0, True)


def test_with_one_fold_the_estimate_is_not_called_cross_validated():
    assert footnotes(Searched(folds=1).summary())[0].startswith("† An estimate from held-out rows")


def test_a_pick_that_was_not_refitted_says_whose_error_it_reports():
    searched = Searched(folds=4)
    shutil.rmtree(searched.folder.refit(0))
    picks = searched.summary().picks
    own_error = searched.complete[0].metrics[FIRST_FOLD_ERROR]
    assert not picks["single"].refitted
    assert picks["single"].notes == [
        "The search ended without refitting it, so it is trained on 75% of the rows. Its validation error is that of "
        f"all 4 folds' models; its own log loss, on the first fold, is {own_error:.4g}."
    ]
    assert picks["best"].notes == []
