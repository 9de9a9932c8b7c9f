"""TreeNet's section of a search's report: what specialising the heads costs their mean, and gains an oracle."""

import math
from collections.abc import Sequence

from treetune.models.explanation import Figure, Table
from treetune.models.metrics import ORACLE_ACCURACY
from treetune.models.report import MOST_DOTS, PALETTE, Axis, Chart, Point, ScoredTrial, Section, Series
from treetune.models.treenet.config import SPECIALISING_LOSSES

_ALL_HEADS = math.inf  # as a k, so that it sorts last
_COLOURS = {"accuracy": PALETTE[0], ORACLE_ACCURACY: PALETTE[1]}
_LEGEND = (("the heads' mean", _COLOURS["accuracy"]), ("oracle: some head is right", _COLOURS[ORACLE_ACCURACY]))


def heads_sections(trials: Sequence[ScoredTrial]) -> list[Section]:
    """Compare the complete classifiers among `trials` by their k. There is no section if there are none."""
    classifiers = [trial for trial in trials if trial.is_complete and ORACLE_ACCURACY in trial.scores]
    if not classifiers:
        return []
    ks = sorted({_k_of(trial) for trial in classifiers})
    section = Section(
        "TreeNet: ensemble-mean and oracle accuracy against k",
        _notes(classifiers, ks),
        _LEGEND,
        charts=[_accuracy_chart(classifiers, ks)],
        tables=[_best_table(classifiers, ks)],
    )
    return [section]


def _k_of(trial: ScoredTrial) -> float:
    """Return how many heads learned from each row."""
    config = trial.config
    specialises = config["loss"] in SPECIALISING_LOSSES and config["k"] < config["heads"]
    return config["k"] if specialises else _ALL_HEADS


def _k_name(k: float) -> str:
    return "all heads" if k == _ALL_HEADS else str(k)


def _best_at(k: float, trials: Sequence[ScoredTrial], metric: str) -> float:
    return max(trial.scores[metric] for trial in trials if _k_of(trial) == k)


def _notes(trials: Sequence[ScoredTrial], ks: Sequence[float]) -> list[str]:
    note = (
        "Each row trains the k heads that are best on it. "
        "A small k makes specialists: worse together, and better to choose from."
    )
    if len({trial.config["heads"] for trial in trials}) > 1:
        note += " These trials also differ in their number of heads, and more heads help the oracle."
    if len(ks) == 1:
        return [note, "Only one k was completed. To compare them, search with `--set treenet.loss=mcl`."]
    return [note]


def _accuracy_chart(trials: Sequence[ScoredTrial], ks: Sequence[float]) -> Chart:
    series = []
    for metric, colour in _COLOURS.items():
        line = [Point(index, _best_at(k, trials, metric)) for index, k in enumerate(ks)]
        dots = []
        for trial in trials[:MOST_DOTS]:
            score = trial.scores[metric]
            tip = f"Trial {trial.number}, {trial.config['heads']} heads: {score:.1%}"
            dots.append(Point(ks.index(_k_of(trial)), score, tip))
        series += [Series("line", colour, line), Series("dots", colour, dots)]
    x = Axis("k", names=[_k_name(k) for k in ks])
    return Chart("Each complete trial", x, Axis("validation accuracy", "percent"), series, height=240)


def _best_table(trials: Sequence[ScoredTrial], ks: Sequence[float]) -> Table:
    rows = []
    for k in ks:
        n_trials = sum(_k_of(trial) == k for trial in trials)
        mean = _best_at(k, trials, "accuracy")
        oracle = _best_at(k, trials, ORACLE_ACCURACY)
        rows.append((_k_name(k), n_trials, Figure(f"{mean:.1%}"), Figure(f"{oracle:.1%}")))
    return Table("The best at each k", ("k", "Trials", "Mean", "Oracle"), tuple(rows))
