import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import customers, prepared, run_trial, wait_for

from treetune.models.answers.batching import SharedPasses
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel


@pytest.mark.parametrize("fails", [False, True])
def test_calls_that_wait_together_share_one_pass_and_each_gets_its_own_rows_or_the_error(fails):
    sizes = []
    go_on = threading.Event()

    def predict(x):
        sizes.append(len(x))
        go_on.wait()
        if fails and len(sizes) > 1:
            raise MemoryError
        return 10 * x

    passes = SharedPasses(predict)
    with ThreadPoolExecutor(4) as threads:
        first = threads.submit(passes, np.zeros((1, 1)))
        wait_for(lambda: sizes)
        later = {n_rows: threads.submit(passes, np.full((n_rows, 1), n_rows)) for n_rows in (1, 2, 3)}
        wait_for(lambda: passes._waiting.qsize() == 3)
        go_on.set()
    assert (sizes, first.result().tolist()) == ([1, 6], [[0]])
    for n_rows, call in later.items():
        assert (
            isinstance(call.exception(), MemoryError) if fails else call.result().tolist() == [[10 * n_rows]] * n_rows
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_an_ensembles_folds_answer_as_one_model_what_they_do_apart(kind):
    data = prepared(kind, n_folds=3)
    trials = [
        ("treenet", {"epochs": 2, "width": 8}),
        ("dndt", {"epochs": 2}),
        ("dndt", {"mode": "grown", "rounds": 20}),
    ]
    members = tuple(member for family, params in trials for member in run_trial(data, family, params).members)
    shares = np.arange(1, 10) / 45
    saved = SavedModel(data.schema, data.dataset.problem, members, tuple(shares))
    served = Predictor(saved)
    served.share_passes()
    assert [numbers for numbers, _ in served._loaded._stacks][:2] == [[0, 1, 2], [3, 4, 5]]
    x = data.schema.encode(customers(kind, 20, seed=1))
    np.testing.assert_allclose(served.predict_encoded(x), Predictor(saved).predict_encoded(x), rtol=1e-4, atol=1e-6)
