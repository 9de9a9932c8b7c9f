"""Thresholds and class weights: how they are chosen, saved and applied."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_models import Inventor, as_predictor, loans, with_codes
from scipy.special import expit, softmax
from sklearn.metrics import balanced_accuracy_score, f1_score

from treetune.inputs.errors import InputError
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.metrics import all_scores, get_metric
from treetune.models.predictor import Predictor
from treetune.reports.explanation_text import as_json, as_text
from treetune.search.promotion.digest import model_digest


def calibrated(n_rows, centre, seed=0):
    rng = np.random.default_rng(seed)
    positive = expit(rng.normal(centre, 2.5, n_rows))
    return (rng.random(n_rows) < positive).astype(int), np.column_stack([1 - positive, positive])


def test_a_threshold_finds_a_rare_class_in_new_rows():
    metric = get_metric("balanced_accuracy")
    decision = metric.decision_for(*calibrated(20_000, -10))
    y, predicted = calibrated(200_000, -10, seed=1)
    assert y.mean() < 0.002
    assert metric.scored(y, predicted, LIKELIEST) < 0.55
    assert metric.scored(y, predicted, decision) > 0.85
    assert metric.scored(y, predicted, decision) == balanced_accuracy_score(y, predicted[:, 1] >= decision.threshold)


@pytest.mark.parametrize("ratio", [0.25, 1, 9])
def test_calibrated_probabilities_get_the_threshold_of_decision_theory(ratio):
    y, predicted = calibrated(100_000, -1)
    metric = get_metric("cost").about(1, ratio)
    threshold = metric.decision_for(y, predicted).threshold
    assert threshold == pytest.approx(1 / (1 + ratio), abs=0.03)
    is_flagged = predicted[:, 1] >= threshold
    assert metric.error(y, predicted) == pytest.approx(np.mean(ratio * (y & ~is_flagged) + (is_flagged > y)))


def test_the_first_class_may_be_the_positive_one():
    y, predicted = calibrated(5000, 3)
    metric = get_metric("f1").about(0)
    decision = metric.decision_for(y, predicted)
    labels = np.where(predicted[:, 0] >= decision.threshold, 0, 1)
    scores = all_scores(metric, y, predicted)
    assert scores["f1"] == pytest.approx(f1_score(y, labels, pos_label=0))
    assert scores["accuracy"] == (labels == y).mean()
    assert decision.threshold == get_metric("f1").decision_for(1 - y, predicted[:, ::-1]).threshold


def test_separate_classes_get_a_threshold_well_between_them():
    y = np.arange(200) % 2
    positive = np.where(y, 0.4, 0.001)
    assert 0.005 < get_metric("f1").decision_for(y, np.column_stack([1 - positive, positive])).threshold < 0.1


def test_class_weights_find_the_rare_ones_of_several():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 6000, p=[0.9, 0.08, 0.02])
    predicted = softmax(1.5 * rng.normal(1.5 * np.eye(3)[y]) + np.log([0.9, 0.08, 0.02]), axis=1)
    metric = get_metric("balanced_accuracy")
    weights = metric.decision_for(y, predicted).class_weights
    assert weights[0] == 1 < weights[1] < weights[2]
    assert metric.scored(y, predicted) > metric.scored(y, predicted, LIKELIEST) + 0.1
    assert get_metric("accuracy").decision_for(y, predicted) is LIKELIEST


@pytest.fixture(scope="module")
def card():
    data = with_codes(loans(), ["bad"])
    return as_predictor(data, Inventor(data).card())


def test_a_saved_threshold_gives_the_labels_and_a_given_one_overrules_it(card, tmp_path):
    replace(card.saved, decision=Decision(0.2, 1, chosen_for="f1")).write(tmp_path)
    model = Predictor.load(tmp_path)
    rows = loans()
    risk = model.predict_proba(rows)[:, 1]
    assert (model.positive, model.threshold, card.threshold) == ("yes", 0.2, None)
    np.testing.assert_array_equal(model.predict(rows) == "yes", risk >= 0.2)
    np.testing.assert_array_equal(model.predict_frame(rows, threshold=0.7).prediction == "yes", risk >= 0.7)
    assert model_digest(model.saved) != model_digest(card.saved)

    row = int(np.flatnonzero((risk > 0.2) & (risk < 0.5))[0])
    explanation = model.explain(rows, row)
    assert as_json(explanation)["prediction"] == "yes"
    assert explanation.title.startswith("Answer: yes, with a probability of")
    assert 'The label is "yes" where its probability is at least 0.2.' in as_text(model.explain())


def test_a_threshold_that_cannot_be_one_is_refused(card):
    with pytest.raises(InputError, match="from 0 to 1"):
        card.predict(loans(), threshold=20)
    data = with_codes(loans("multiclass"), ["grade"])
    with pytest.raises(InputError, match="has 4 classes"):
        as_predictor(data, Inventor(data).card()).predict(loans(), threshold=0.5)


def test_with_a_dozen_positives_the_threshold_stays_near_the_one_that_true_probabilities_ask_for():
    rng = np.random.default_rng(0)
    y = (np.arange(12_000) < 12).astype(int)
    distances = []
    for _ in range(20):
        log_odds = 3.5 * (rng.normal(size=len(y)) + 3.5 * y) - 3.5**2 / 2 + np.log(0.001)
        positive = 1 / (1 + np.exp(-log_odds))
        threshold = get_metric("balanced_accuracy").decision_for(y, np.column_stack([1 - positive, positive])).threshold
        distances.append(abs(np.log(threshold / 0.001)))
    assert np.median(distances) < 1
