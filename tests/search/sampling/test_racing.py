"""The judge of heats, on made-up predictions of a number."""

import numpy as np
import pytest
from support import prepared

from treetune.models.metrics import get_metric
from treetune.search.job.records import TrialRecord
from treetune.search.planning.limits import Limits
from treetune.search.sampling.racing import Entrant, Race
from treetune.workers.messages import FIRST_FOLD_ERROR, Heat, Rung

RMSE = get_metric("rmse")
PLENTY = 1000.0


class Field:
    """A race whose one complete trial errs by `noise`."""

    def __init__(self, n_folds=5, limits=None):
        dataset = prepared("regression", n_folds).dataset
        self.y = dataset.validation_targets()
        self.n_rows = len(dataset.validation_rows(0))
        self.rng = np.random.default_rng(0)
        self.noise = self.rng.normal(size=self.y.shape)
        self.race = Race(dataset, RMSE, limits or Limits())
        record = TrialRecord(number=0, family="treenet", config={}, state="complete", started=0, seconds=1, params=1000)
        record.metrics = {FIRST_FOLD_ERROR: self.heat(self.noise).standing.error}
        self.race.add_complete(record, self.y + self.noise)

    def heat(self, errors, params=1000):
        predictions = (self.y + errors)[: self.n_rows]
        return Heat(Rung(0, RMSE.error(self.y[: self.n_rows], predictions), params, ()), predictions, None, {})

    def enter(self, number, errors, params=1000, seconds_to_finish=4.0):
        self.race.enter(Entrant(number, self.heat(errors, params), seconds_to_finish, is_starter=False))

    def own_noise(self, spread):
        return self.rng.normal(0, spread, self.y.shape)


def test_a_worse_trial_with_errors_of_its_own_beats_a_copy_of_the_leader():
    field = Field()
    field.enter(1, 0.99 * field.noise)
    field.enter(2, field.own_noise(1.3))
    field.enter(3, 1.2 * field.noise)
    field.enter(4, 1.3 * field.noise)
    assert field.race.promote(PLENTY).number == 2
    assert sorted(entrant.number for entrant in field.race.eliminate()) == [3, 4]


def test_of_two_trials_that_add_about_as_much_the_quicker_goes_on():
    field = Field()
    errors = field.own_noise(1.0)
    field.enter(1, 0.95 * errors, seconds_to_finish=20)
    field.enter(2, errors, seconds_to_finish=2)
    field.enter(3, 1.2 * field.noise)
    field.enter(4, 1.3 * field.noise)
    assert field.race.promote(PLENTY).number == 2


@pytest.mark.parametrize("settings", [{"n_folds": 1}, {"limits": Limits(params=2000)}])
def test_without_folds_or_under_a_limit_a_trial_leads_by_its_own_error(settings):
    field = Field(**settings)
    for number, errors in enumerate([field.own_noise(1.5), 0.99 * field.noise, 1.2 * field.noise, 1.3 * field.noise]):
        field.enter(number, errors)
    assert field.race.promote(PLENTY).number == 1


def test_a_trial_beyond_a_limit_is_out_however_good():
    field = Field(limits=Limits(params=2000))
    field.enter(1, 0.1 * field.noise, params=3000)
    assert [entrant.number for entrant in field.race.eliminate()] == [1]


def test_a_much_smaller_trial_that_adds_nothing_stays_in_for_the_small_pick():
    field = Field()
    field.enter(1, 1.01 * field.noise, params=100)
    field.enter(2, 1.01 * field.noise, params=900)
    field.enter(3, 1.5 * field.noise, params=100)
    assert sorted(entrant.number for entrant in field.race.eliminate()) == [2, 3]


def test_one_in_four_goes_on_and_few_wait():
    field = Field()
    promoted = []
    eliminated = []
    for number in range(1, 21):
        field.enter(number, field.own_noise(1.0))
        eliminated += field.race.eliminate()
        promoted += filter(None, [field.race.promote(PLENTY)])
    assert len(promoted) == 5
    assert 20 - len(promoted) - len(eliminated) <= 4


def test_near_the_end_the_leader_that_can_still_finish_goes_on_without_a_place():
    field = Field()
    field.enter(1, field.own_noise(0.5), seconds_to_finish=20.0)
    field.enter(2, field.own_noise(1.0), seconds_to_finish=4.0)
    assert field.race.promote(PLENTY) is None
    assert field.race.promote(5.0).number == 2
    assert field.race.promote(5.0) is None


def test_a_waiting_trial_is_out_once_a_complete_one_has_taken_its_gain():
    field = Field()
    field.enter(1, 0.9 * field.noise)
    assert field.race.eliminate() == []
    record = TrialRecord(number=2, family="dndt", config={}, state="complete", started=0, seconds=1, params=1000)
    field.race.add_complete(record, field.y)
    assert [entrant.number for entrant in field.race.eliminate()] == [1]
