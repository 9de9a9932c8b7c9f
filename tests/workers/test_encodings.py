from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared

from treetune.models.registry import FAMILIES
from treetune.models.training.device import Device
from treetune.models.training.scaling import Scaling
from treetune.workers.folds.encodings import Encodings

DERIVED = {"target_means": "all", "crosses": 4}


@pytest.fixture(scope="module")
def dataset():
    return prepared("regression", n_folds=3).dataset


@pytest.fixture
def fitted(monkeypatch):
    """The fold of each scaling that is really fitted."""
    folds = []
    fit = Scaling.fit

    def noted_fit(scaling, dataset, fold, aim):
        folds.append(fold)
        fit(scaling, dataset, fold, aim)

    monkeypatch.setattr(Scaling, "fit", noted_fit)
    return folds


def encode(encodings, dataset, params, fold=0, family="treenet", aim="mean"):
    learner = FAMILIES[family].learner(FAMILIES[family].configure(params), dataset.problem)
    return encodings.encode(learner.scaling(), dataset, fold, aim, Device())


def test_configs_that_encode_alike_share_one_fit_but_no_state(dataset, fitted):
    encodings = Encodings()
    scaling, data = encode(encodings, dataset, DERIVED)
    scaling.mean.zero_()
    data.device.halvings = 2
    again, same_data = encode(encodings, dataset, DERIVED | {"width": 7, "embedding": "bins"}, family="ant")
    assert fitted == [0]
    assert same_data.device.halvings == 0
    fresh, fresh_data = encode(Encodings(), dataset, DERIVED)
    torch.testing.assert_close(again.state_dict(), fresh.state_dict())
    torch.testing.assert_close(list(same_data.train.chunks()), list(fresh_data.train.chunks()))


def test_whatever_changes_the_encoding_is_fitted_anew(dataset, fitted):
    encodings = Encodings()
    changes = [{}, {"exact_values": True}, {"target_means": "none"}, {"crosses": 0}, {"target_scale": "log"}]
    for change in changes:
        encode(encodings, dataset, DERIVED | change)
    encode(encodings, dataset, DERIVED, fold=1)
    encode(encodings, dataset, DERIVED, aim="median")
    encode(encodings, dataset, DERIVED | {"mode": "grown"}, family="dndt")
    encode(encodings, replace(dataset, chosen_training_rows=np.arange(100)), DERIVED)
    assert len(fitted) == len(changes) + 4


def test_the_one_unused_for_longest_makes_room(dataset, fitted):
    _, data = encode(Encodings(), dataset, {})
    encodings = Encodings(most_bytes=3 * (data.train.n_bytes + data.validation.n_bytes))
    fitted.clear()
    for fold in (0, 1, 0, 2, 0, 1):
        encode(encodings, dataset, {}, fold)
    assert fitted == [0, 1, 2, 1]
