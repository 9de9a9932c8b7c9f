import numpy as np
import pytest
import torch

from treetune.models.metrics import get_metric
from treetune.models.training.targets.curved_scale import CurvedScale

KINDS = ["log", "quantile"]
DRAWS = np.random.default_rng(0).lognormal(0, 1.5, 600)
AWKWARD = {
    "mostly zeros": np.where(DRAWS < 3, 0, DRAWS),
    "both signs": DRAWS * np.resize([1, -1, 1], 600),
    "negative": -DRAWS,
    "three values": np.digitize(DRAWS, [1, 10]) * 1.0,
    "constant": np.full(600, 0.1),
    "all zeros": np.zeros(600),
    "huge": DRAWS * 1e30,
    "tiny": DRAWS * 1e-30,
    "far from zero": DRAWS + 1e9,
    "one outlier": np.append(DRAWS[1:], 1e20),
}


def log_normal(n_rows, seed, spread=lambda centre: 0.7 + 0 * centre):
    """Return targets [N, 1], with the centre and the spread of each one's logarithm."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(3, 1, (n_rows, 1))
    return np.exp(centre + spread(centre) * rng.normal(size=(n_rows, 1))), centre, spread(centre)


def calibrated(kind, aim, n_rows=8000, **options):
    """Return a scale that is calibrated on a model which knows each row's median."""
    scale = CurvedScale(kind, 1)
    scale.fit(log_normal(20_000, 0, **options)[0], aim)
    y, centre, _ = log_normal(n_rows, 1, **options)
    scale.calibrate(scale.scores(np.exp(centre)), y)
    return scale


def answers(scale, y):
    return scale(torch.from_numpy(scale.scores(y))).numpy()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("slope", [0, 0.15, -0.15])
def test_the_way_back_gives_the_mean_for_low_and_high_rows_however_the_spread_varies(kind, slope):
    def spread(centre):
        return 0.7 + slope * (centre - 3).clip(-2, 2)

    _, centre, spreads = log_normal(5000, 2, spread)
    means = np.exp(centre + spreads**2 / 2)
    answered = answers(calibrated(kind, "mean", spread=spread), np.exp(centre))
    assert np.exp(centre).mean() < 0.87 * means.mean()  # what the plain inverse would give
    for third in np.array_split(centre[:, 0].argsort(), 3):
        assert answered[third].mean() == pytest.approx(means[third].mean(), rel=0.05)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "factor"), [("mae", 1), ("mape", np.exp(-(0.7**2))), ("rmsle", 1.01)])
def test_the_way_back_aims_at_what_the_metric_rewards(kind, name, factor):
    medians = np.exp([[2.5], [3.0], [3.5]])
    assert answers(calibrated(kind, get_metric(name).aim), medians) == pytest.approx(factor * medians, rel=0.06)


@pytest.mark.parametrize("name", ["rmse", "mae", "mape"])
def test_calibration_hardly_flatters_the_rows_that_it_used(name):
    metric = get_metric(name)
    scale = calibrated("log", metric.aim)
    parts = [log_normal(500, seed)[:2] for seed in range(10, 22)]
    own = others = 0.0
    for (y, centre), (next_y, next_centre) in zip(parts, [*parts[1:], parts[0]], strict=True):
        scale.calibrate(scale.scores(np.exp(centre)), y)
        own += metric.error(y, answers(scale, np.exp(centre)))
        others += metric.error(next_y, answers(scale, np.exp(next_centre)))
    assert own > 0.98 * others


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("aim", ["mean", "median"])
def test_any_targets_get_finite_scores_and_a_rising_way_back_within_their_range(kind, aim):
    y = np.column_stack(list(AWKWARD.values()))
    scale = CurvedScale(kind, y.shape[1])
    scale.fit(y, aim)
    scores = scale.scores(y)
    assert np.abs(scores).max() < 25
    assert answers(scale, y)[:, 6:8] == pytest.approx(y[:, 6:8], rel=0.06, abs=0)

    scale.calibrate(scores + np.random.default_rng(0).normal(0, 0.5, y.shape), y)
    swept = torch.cat([torch.tensor([-1e30]), torch.linspace(-30, 30, 5001), torch.tensor([1e30])])
    answered = scale(swept[:, None].expand(-1, y.shape[1])).numpy()
    assert (np.diff(answered, axis=0) >= 0).all()
    assert (answered[0] >= y.min(axis=0)).all()
    assert (answered[-1] <= y.max(axis=0)).all()


def test_a_score_that_is_no_number_stays_one():
    assert calibrated("log", "mean", n_rows=1)(torch.tensor([[np.nan]])).isnan().all()
