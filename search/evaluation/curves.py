"""Charts of what a classifier's threshold trades: ROC, precision and recall, calibration, and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treetune.models.answers.decision import THRESHOLD_TIE, Decision
from treetune.models.explanation import Figure, Table
from treetune.models.metrics import Array
from treetune.models.report import PALETTE, Axis, Chart, Point, Section, Series

_DRAWN_POINTS = 40
_CALIBRATION_BINS = 10
_LEAST_BIN_ROWS = 20
_RARE = 0.05
_GUIDE = "#c3c8d0"
_HEADER = ("", "Threshold", "Labelled so", "Recall", "Precision", "False alarms", "Cost a row")


@dataclass(frozen=True)
class Classifier:
    """One model's predictions for some rows, and the one class that the charts are about."""

    name: str
    y: Array
    predicted: Array
    decision: Decision
    shown: int

    @cached_property
    def probabilities(self) -> Array:
        """Those of the shown class."""
        return np.asarray(self.predicted[:, self.shown])

    @cached_property
    def _sorted(self) -> list[Array]:
        return [np.sort(self.probabilities[rows]) for rows in (self.y == self.shown, self.y != self.shown)]

    def counts_from(self, thresholds: Array) -> list[Array]:
        """Count the class's own rows, and the others, whose probability reaches each threshold."""
        return [len(side) - np.searchsorted(side, thresholds - THRESHOLD_TIE) for side in self._sorted]

    def telling_thresholds(self) -> Array:
        """Return some thresholds, falling, that are evenly spread among the class's own rows and among the others."""
        places = np.linspace(0, 1, _DRAWN_POINTS)
        return np.unique([side[(places * (len(side) - 1)).astype(int)] for side in self._sorted])[::-1]


def decision_sections(
    classifiers: Sequence[Classifier], label: str, cost_ratio: float | None, rows: str
) -> list[Section]:
    """Draw a line for each classifier. There is no section unless some rows have the class and some do not.

    Args:
        classifiers: With the same rows.
        label: The shown class's.
        cost_ratio: How many false alarms a miss costs, if the user has said.
        rows: What they are, in words.
    """
    first = classifiers[0]
    n_own = int((first.y == first.shown).sum())
    n_others = len(first.y) - n_own
    if not (n_own and n_others):
        return []
    ratio = cost_ratio or 1.0
    is_binary = first.predicted.shape[1] == 2
    is_rare = n_own < _RARE * len(first.y)
    thresholds = np.geomspace(n_own / len(first.y) / 20, 1, 60) if is_rare else np.linspace(0.01, 0.99, 50)
    diagonal = Series("line", _GUIDE, [Point(0, 0), Point(1, 1)])
    roc = [diagonal]
    precision_recall = []
    calibration = []
    costs = []
    summary = []
    for classifier, colour in zip(classifiers, PALETTE, strict=False):
        hits, alarms = classifier.counts_from(classifier.telling_thresholds())
        roc.append(Series("line", colour, [Point(0, 0), *_points(alarms / n_others, hits / n_own)]))
        precision_recall.append(Series("line", colour, _points(hits / n_own, hits / (hits + alarms))))
        bins = _calibration(classifier)
        calibration += [Series("line", colour, bins), Series("dots", colour, bins)]
        hits, alarms = classifier.counts_from(thresholds)
        costs.append(Series("line", colour, _points(thresholds, (ratio * (n_own - hits) + alarms) / len(first.y))))

        is_labelled = classifier.decision.labels(classifier.predicted) == classifier.shown
        n_hits = int((is_labelled & (classifier.y == classifier.shown)).sum())
        n_alarms = int(is_labelled.sum()) - n_hits
        threshold = _threshold_of(classifier)
        cost = (ratio * (n_own - n_hits) + n_alarms) / len(first.y)
        precision = n_hits / max(n_hits + n_alarms, 1)
        roc.append(Series("dots", colour, [Point(n_alarms / n_others, n_hits / n_own, classifier.name)]))
        precision_recall.append(Series("dots", colour, [Point(n_hits / n_own, precision, classifier.name)]))
        costs.append(Series("dots", colour, [Point(threshold, cost, classifier.name)]))
        shares = map(_percent, (n_hits / n_own, precision, n_alarms / n_others))
        summary.append((classifier.name, threshold if is_binary else None, n_hits + n_alarms, *shares, cost))

    highest = max(max(point.x, point.y) for series in calibration for point in series.points)
    calibration.insert(0, Series("line", _GUIDE, [Point(0, 0), Point(highest, highest)]))
    charts = [
        Chart("ROC", _share_axis("false alarms, of the other rows"), _share_axis("recall"), roc),
        Chart("Precision and recall", _share_axis("recall"), _share_axis("precision"), precision_recall),
        Chart("Calibration", Axis("predicted probability", "percent"), Axis("observed rate", "percent"), calibration),
    ]
    note = f"For {label!r}, which {n_own:,} of {rows} have. A dot marks the labels that a model gives."
    if is_binary:
        charts.append(
            Chart(
                "Cost against threshold", Axis("threshold", "log" if is_rare else "linear"), Axis("cost a row"), costs
            )
        )
    else:
        note += " It is the rarest class, against all others."
    note += (
        f" A miss costs {ratio:g} false alarms." if cost_ratio else " Without `--cost-ratio`, every mistake costs 1."
    )
    legend = [(classifier.name, colour) for classifier, colour in zip(classifiers, PALETTE, strict=False)]
    return [Section("Decisions", [note], legend, charts, tables=[Table("", _HEADER, tuple(summary))])]


def shown_class(y: Array, n_classes: int, positive: int) -> int:
    """Choose the class to draw: the positive one of two, or the rarest of more that some row has."""
    counts = np.bincount(y[y >= 0], minlength=n_classes)
    return positive if n_classes == 2 else int(np.where(counts > 0, counts, len(y) + 1).argmin())


def _threshold_of(classifier: Classifier) -> float:
    decision = classifier.decision
    if decision.threshold is None:
        return 0.5
    return decision.threshold if decision.positive == classifier.shown else 1 - decision.threshold


def _calibration(classifier: Classifier) -> list[Point]:
    """Bin the rows so that each bin has an even share of the expected positives, and a rare class's shape shows."""
    probabilities = classifier.probabilities
    n_bins = int(np.clip(len(probabilities) // _LEAST_BIN_ROWS, 2, _CALIBRATION_BINS))
    ordered = np.sort(probabilities)
    places = np.searchsorted(ordered.cumsum(), ordered.sum() * np.arange(1, n_bins) / n_bins)
    _, bins = np.unique(np.searchsorted(ordered[places], probabilities), return_inverse=True)
    counts = np.bincount(bins)
    predicted, observed = (
        np.bincount(bins, values) / counts for values in (probabilities, classifier.y == classifier.shown)
    )
    triples = zip(predicted.tolist(), observed.tolist(), counts.tolist(), strict=True)
    return [Point(x, y, f"{classifier.name}: {count:,} rows") for x, y, count in triples]


def _share_axis(label: str) -> Axis:
    return Axis(label, "percent", limits=(0, 1))


def _points(xs: Array, ys: Array) -> list[Point]:
    return [Point(x, y) for x, y in zip(xs.tolist(), ys.tolist(), strict=True)]


def _percent(share: float) -> Figure:
    return Figure(f"{share:.1%}")
