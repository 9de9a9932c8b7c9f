from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import prepared

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.metrics import METRICS, row_losses
from treetune.search.job.records import JobSummary, TrialRecord
from treetune.search.job.spec import make_spec
from treetune.search.job.sweep import SweepDesign, SweepEntry
from treetune.search.results.standard_errors import ValidationRows, jackknifed
from treetune.search.results.sweep_results import SweepResults
from treetune.search.sampling.sweep_rounds import Slot

PROBLEM = prepared().dataset.problem
LOG_LOSS = METRICS["log_loss"]


def labelled_rows(rng, n_rows=300):
    """Return one fold of rows, and the log odds that their labels were drawn with."""
    odds = rng.normal(0, 2, n_rows)
    y = (rng.logistic(size=n_rows) < odds).astype(np.int64)
    return Dataset(PROBLEM, Examples(np.zeros((n_rows, 1)), y), np.zeros(n_rows, np.int8)), odds


def probabilities(odds):
    positive = 1 / (1 + np.exp(-odds))
    return np.stack([1 - positive, positive], axis=1)


def estimate(dataset, metric, predictions, **options):
    rows = ValidationRows(dataset, **options)
    y = dataset.validation_targets()
    errors = [metric.error(y, own) for own in predictions]
    return jackknifed(errors, [rows.errors_without_blocks(metric, own) for own in predictions])


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc"])
def test_standard_errors_match_the_spread_of_repeated_experiments(metric):
    """Each experiment has new rows and three seeds, which shift both values' odds alike and add noise to one's."""
    rng = np.random.default_rng(0)
    errors = []
    differences = []
    for _ in range(50):
        dataset, odds = labelled_rows(rng, n_rows=100)
        shifts = rng.normal(0, 0.4, 3)
        good = estimate(dataset, METRICS[metric], [probabilities(odds + shift) for shift in shifts])
        noise = rng.normal(0, 0.5, len(odds))
        worse = estimate(dataset, METRICS[metric], [probabilities(odds + shift + noise) for shift in shifts])
        errors.append(good)
        differences.append(worse - good)
    for estimates in (errors, differences):
        claimed = np.sqrt(np.mean([each.std_error**2 for each in estimates]))
        assert 0.8 < claimed / np.std([each.mean for each in estimates], ddof=1) < 1.3
    assert np.mean([each.std_error for each in differences]) < 0.6 * np.mean([each.std_error for each in errors])


def test_for_a_mean_loss_the_jackknife_is_the_textbook_standard_error_and_seeds_add_theirs():
    dataset, odds = labelled_rows(np.random.default_rng(0), n_rows=80)
    losses = row_losses(dataset.examples.y, probabilities(odds))
    one_seed = estimate(dataset, LOG_LOSS, [probabilities(odds)])
    assert one_seed.std_error == pytest.approx(losses.std(ddof=1) / np.sqrt(80))
    two_seeds = replace(one_seed, by_seed=np.array([0.3, 0.5]))
    assert two_seeds.std_error == pytest.approx(np.hypot(one_seed.std_error, 0.1))


def test_the_copies_that_weights_make_are_no_further_evidence():
    dataset, odds = labelled_rows(np.random.default_rng(0))
    weighted = replace(dataset, repeats=np.full(len(odds), 4, np.int32))
    plain = estimate(dataset, LOG_LOSS, [probabilities(odds)])
    assert estimate(weighted, LOG_LOSS, [probabilities(odds.repeat(4))]).std_error == pytest.approx(plain.std_error)
    assert ValidationRows(weighted).share([0.5]).std_error == pytest.approx(np.sqrt(0.25 / 300))


def test_groups_that_are_alike_within_are_left_out_whole():
    dataset, odds = labelled_rows(np.random.default_rng(0), n_rows=10)
    y = dataset.examples.y.repeat(50)
    grouped = Dataset(PROBLEM, Examples(np.zeros((500, 1)), y), np.arange(500, dtype=np.int16) // 100)
    predictions = [probabilities(odds.repeat(50))]
    by_folds = estimate(grouped, LOG_LOSS, predictions, by_folds=True)
    assert by_folds.std_error > 4 * estimate(grouped, LOG_LOSS, predictions).std_error


def summed_up(rounds, **metrics):
    """Each round has, for the values a, b and c: by how much the odds are scaled, a reason to fail, or None."""
    dataset, odds = labelled_rows(np.random.default_rng(0))
    ended = {}
    predictions = {}
    for number, outcome in enumerate(outcome for outcomes in rounds for outcome in outcomes):
        record = TrialRecord(number=number, family="treenet", config={}, state="failed", started=0, seconds=1)
        if isinstance(outcome, str):
            record.reason = outcome
        elif outcome is not None:
            predictions[number] = probabilities(outcome * odds)
            record.state = "complete"
            record.error = LOG_LOSS.error(dataset.examples.y, predictions[number])
            record.fold_sizes = [(10, 2)]
            record.metrics = metrics
        if outcome is not None:
            ended[Slot(*divmod(number, 3))] = record
    summary = JobSummary(job="job", tracking_uri="", budget=None, sweep=[SweepEntry(value=value) for value in "abc"])
    summary.sweep_design = SweepDesign(parameter="treenet.x", settings={})
    stored = SimpleNamespace(predictions=predictions.__getitem__)
    SweepResults(SimpleNamespace(ended=ended, trial_seconds=5.0), stored, dataset, LOG_LOSS, make_spec({})).conclude(
        summary
    )
    return summary


def test_only_the_rounds_that_every_working_value_completed_count():
    summary = summed_up([[0.3, 1.0, 3.0], [0.2, "It diverged.", 3.1], [0.4, 1.1, 2.9], [0.1, None, None]])
    a, b, c = summary.sweep
    assert [a.trials, b.trials, c.trials] == [[0, 6], [1, 7], [2, 8]]
    assert (b.difference, b.difference_std_error, b.failed, b.reason) == (0, 0, 1, "It diverged.")
    assert a.difference == pytest.approx(a.val_error - b.val_error)
    assert (summary.sweep_design.seeds, summary.warnings) == (2, ["treenet.x=b failed with 1 seed."])


def test_a_value_without_a_model_keeps_its_place_its_keys_and_its_reason():
    summary = summed_up([["It diverged.", 1.0, None]])
    a, b, c = summary.as_dict()["sweep"]
    assert (a["value"], a["val_error"], a["std_error"], a["reason"]) == ("a", None, None, "It diverged.")
    assert b["std_error"] > 0
    assert c["reason"] == "The job ended before it was trained."
    assert "leaves out how much training varies" in summary.sweep_design.method


def test_values_that_the_clock_cut_short_or_that_change_nothing_are_named():
    hurried, idle = summed_up([[1.0, 2.0, 1.0]], cut_short=1.0).warnings
    assert "cut training short for treenet.x=a, b, c" in hurried
    assert "treenet.x=a, c gave the very same predictions" in idle
