import numpy as np

from treetune.models.metrics import get_metric
from treetune.search.pruning import Pruner
from treetune.search.records import TrialRecord
from treetune.search.selection import Limits, select_picks
from treetune.workers.messages import Rung


def picks(offsets_and_sizes, **limits):
    """Of trials that each miss a target of zero by a constant."""
    records = [
        TrialRecord(
            number=number,
            family="ant",
            config={},
            state="complete",
            started=0,
            seconds=1,
            error=abs(offset),
            scores={"rmse": abs(offset)},
            params=size,
            seconds_per_row=1,
            fold_sizes=[(size, 1)],
        )
        for number, (offset, size) in enumerate(offsets_and_sizes)
    ]
    y = np.zeros((5, 1))
    chosen = select_picks(records, lambda n: y + offsets_and_sizes[n][0], y, 1, get_metric("rmse"), Limits(**limits))
    return {name: sorted(selection.shares) for name, selection in chosen.items()}


def test_small_is_the_smallest_within_two_per_cent():
    assert picks([(1.0, 900), (1.019, 50), (1.03, 5)]) == {"best": [0], "single": [0], "small": [1]}


def test_best_is_an_ensemble_when_that_helps_and_fits():
    assert picks([(1.0, 60), (-1.5, 60)])["best"] == [0, 1]
    assert picks([(1.0, 60), (-1.5, 60)], params=100)["best"] == [0]
    assert picks([(1.0, 60), (-1.5, 60)], seconds_per_row=1.5)["best"] == [0]


def test_a_trial_is_weak_only_beside_its_family_and_its_size():
    pruner = Pruner()
    for error in (0.1, 0.2, 0.3):
        pruner.add("ant", Rung(0, error, 1000, ()))
    assert pruner.is_weak("ant", Rung(0, 0.25, 1000, ()))
    assert not pruner.is_weak("ant", Rung(0, 0.15, 1000, ()))
    assert not pruner.is_weak("ant", Rung(0, 0.25, 100, ()))
    assert not pruner.is_weak("ant", Rung(1, 0.25, 1000, ()))
    assert not pruner.is_weak("dndt", Rung(0, 0.25, 1000, ()))
