import pytest
import torch
from sklearn.linear_model import LogisticRegression

from treetune.models.prototree.parts.candidates import Candidates, hide_own_photos
from treetune.models.prototree.parts.forks import ForkFitter

RIGHT = torch.arange(200) % 2 == 1


def similarities():
    """Candidate 3 matches half of the right side and 7 its other half. The rest are noise."""
    x = 0.2 + 0.05 * torch.randn(200, 12)
    x[1::4, 3] += 0.5
    x[3::4, 7] += 0.5
    return x


def test_it_takes_the_prototypes_that_cover_a_side_and_stops_when_more_do_not_pay():
    x = similarities()
    fit = ForkFitter(x, RIGHT, torch.ones(12, dtype=torch.bool), penalty=1.0, row_weight=1.0).fit(most=5)
    assert sorted(fit.chosen) == [3, 7]
    reference = LogisticRegression(C=1.0, tol=1e-8).fit(10 * x[:, fit.chosen].double(), RIGHT)
    assert fit.weights.tolist() == pytest.approx(10 * reference.coef_[0], rel=0.01)
    assert fit.bias == pytest.approx(reference.intercept_[0], rel=0.01)


def test_a_match_never_counts_against_its_own_class():
    speaks_for_right = torch.arange(12) != 3
    fit = ForkFitter(similarities(), RIGHT, speaks_for_right, penalty=1.0, row_weight=1.0).fit(most=5)
    assert 3 not in fit.chosen
    assert (fit.weights >= 0).all()


def test_a_patch_gains_nothing_from_its_own_photo_or_a_view_of_it():
    photos = torch.tensor([0, 1, 2, 3, 0])
    y = torch.tensor([0, 0, 0, 1, 0])
    found = torch.tensor([[1.0], [0.4], [0.6], [0.1], [0.98]])
    first = torch.tensor([0])
    hide_own_photos(found, photos, y, Candidates(torch.zeros(1, 1), rows=first, cells=first, labels=first))
    assert found.flatten().tolist() == pytest.approx([0.5, 0.4, 0.6, 0.1, 0.5])
