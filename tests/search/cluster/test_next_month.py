"""A function as the metric, more time and a refit, on a cluster that has none of the laptop's files."""

import numpy as np
import pytest
from support import customers

import treetune
from treetune.search.system.addresses import current_cluster

pytestmark = pytest.mark.slow


def test_a_job_judged_by_a_function_is_extended_and_refitted(cluster):
    def late(y_true, y_pred):
        return np.maximum(y_true - y_pred, 0).mean() + 0.1 * np.abs(y_true - y_pred).mean()

    address = current_cluster().ray
    rows = customers("regression")
    settings = {"families": "treenet", "folds": 2, "set": {"treenet.width": 8, "treenet.epochs": 10}, "trials": 1}
    first = treetune.run(rows, "spend", metric=late, name="own", address=address, progress=False, **settings)
    held_out = first.oof_predictions()
    assert first.picks["best"].val_error == pytest.approx(late(held_out.actual, held_out.prediction))

    longer = treetune.resume("own", progress=False, more_time="15s")
    assert longer.trials.complete + longer.trials.pruned > 1
    assert longer.picks["best"].val_error <= first.picks["best"].val_error

    new_rows = customers("regression", seed=1)
    again = treetune.refit("own:single", new_rows, name="again", folds=2, address=address, progress=False)
    assert (again.state, again.trials.complete, again.picks["best"].refitted) == ("finished", 1, True)
    with pytest.warns(UserWarning, match="400 of the 400 rows are training rows of again"):
        treetune.evaluate(["own", "again"], new_rows)
    for job in ("own", "again"):
        treetune.delete(job)
