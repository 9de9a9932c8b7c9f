import numpy as np
from support import prepared

from treetune.models.readable.learning.teacher.made_up_rows import make_up_rows


def test_numbers_are_blended_within_their_range_and_categories_are_only_copied():
    dataset = prepared().dataset
    x = dataset.examples.x
    made_up = make_up_rows(x, 1000, dataset.problem, np.random.default_rng(0))
    assert made_up.shape == (1000, x.shape[1])
    assert (np.nanmin(made_up, 0) >= np.nanmin(x, 0)).all()
    assert (np.nanmax(made_up, 0) <= np.nanmax(x, 0)).all()
    for feature, real, new in zip(dataset.problem.features, x.T, made_up.T, strict=True):
        is_only_copied = np.isin(new[~np.isnan(new)], real).all()
        assert is_only_copied == bool(feature.n_categories)
