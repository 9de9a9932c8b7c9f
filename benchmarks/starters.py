"""Learns the starters for tables, by what each adds to an ensemble. See docs/benchmarks.md.

It reads training files alone. It prints the starters in their turns, for each family's `starters.py`, and then how they
do on tables that they were not chosen on.
"""

import argparse
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from direct import on_each_core
from harness import print_header, print_row, table_suite
from starter_candidates import CANDIDATES, SOUND_START
from stored_predictions import StoredPredictions

N_STARTERS = 20
CORE_SECONDS = 70.0
"""What two cores have for these trials in a search of a minute."""
COST_EXPONENT = 0.5
"""With 0 the greatest gain would go first however slow, and with 1 the greatest gain for each second."""
LEAST_GAIN = 0.0005
SELECTION_ROUNDS = 20
SHARES = np.array([0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0])
RANDOM_ORDERS = 10


@dataclass(frozen=True)
class Progress:
    """A simulated search of one table: the candidates in its ensemble, and the seconds spent."""

    members: frozenset[int] = frozenset({CANDIDATES.index(SOUND_START)})
    seconds: float = 0.0


class Table:
    """Every candidate's predictions for one table, reduced to what the error depends on.

    Attributes:
        answers: Each candidate's probability of each row's class, or its residual, [candidates, rows].
        seconds: What each candidate's trial takes.
    """

    def __init__(self, data: Path, store: Path, table: dict[str, Any]) -> None:
        stored = StoredPredictions(data, table, store)
        trials = [stored.of(family, params) for family, params in CANDIDATES]
        predictions = np.stack([trial.predictions for trial in trials])
        self.name = stored.name
        self.has_classes = stored.problem.task == "classification"
        self.heat_share = 1 / stored.dataset.n_folds
        self.seconds = np.array([trial.seconds for trial in trials])
        if self.has_classes:
            self.answers = predictions[:, np.arange(len(stored.y)), stored.y].clip(1e-7)
        else:
            self.answers = (predictions - stored.y)[..., 0]

    def log_error(self, answers: np.ndarray) -> np.ndarray:
        return np.log(-np.log(answers).mean(-1) if self.has_classes else np.sqrt(np.square(answers).mean(-1)))

    def after(self, progress: Progress, candidate: int) -> Progress:
        """Race one more candidate. It costs only its heat if it would add nothing, and is not begun without time."""
        if progress.seconds + self.seconds[candidate] > CORE_SECONDS:
            return progress
        joining = {candidate} if self.would_go_on(progress)[candidate] else set()
        return Progress(progress.members | joining, progress.seconds + self.costs(progress)[candidate])

    def would_go_on(self, progress: Progress) -> np.ndarray:
        return gains(self, progress.members) >= LEAST_GAIN

    def costs(self, progress: Progress) -> np.ndarray:
        return np.where(self.would_go_on(progress), self.seconds, self.heat_share * self.seconds)

    def ensemble_error(self, order: Iterable[int]) -> float:
        """Return the logarithm of the error that a search with these starters ends with."""
        progress = Progress()
        for candidate in order:
            progress = self.after(progress, candidate)
        return float(self.log_error(blend(self, progress.members)))


@cache
def blend(table: Table, members: frozenset[int]) -> np.ndarray:
    """Select an ensemble greedily on each half of the rows, and return its answers for the other half."""
    answers = table.answers[sorted(members)]
    blended = np.empty(answers.shape[1])
    for half in (0, 1):
        fitting = np.ascontiguousarray(answers[:, 1 - half :: 2])
        counts = np.zeros(len(answers))
        for size in range(1, SELECTION_ROUNDS + 1):
            counts[table.log_error((counts @ fitting + fitting) / size).argmin()] += 1
        blended[half::2] = counts @ answers[:, half::2] / SELECTION_ROUNDS
    return blended


@cache
def gains(table: Table, members: frozenset[int]) -> np.ndarray:
    """Return by how much each candidate lowers the logarithm of the ensemble's error.

    Its share is chosen on one half of the rows and judged on the other, or small tables would reward mere noise.
    """
    blended = blend(table, members)
    steps = table.answers - blended
    mixed = np.empty_like(steps)
    for half in (0, 1):
        fitting = slice(1 - half, None, 2)
        errors = np.stack([table.log_error(blended[fitting] + share * steps[:, fitting]) for share in SHARES])
        mixed[:, half::2] = blended[half::2] + SHARES[errors.argmin(0), None] * steps[:, half::2]
    return np.maximum(table.log_error(blended) - table.log_error(mixed), 0)


def learn(tables: Sequence[Table]) -> list[int]:
    """Choose the starters one after another, each for its gain on the tables that still have time for it."""
    order: list[int] = []
    searches = dict.fromkeys(tables, Progress())
    while len(order) < N_STARTERS:
        gain = np.zeros(len(CANDIDATES))
        seconds = np.full(len(CANDIDATES), 1e-9)
        for table, progress in searches.items():
            is_in_time = progress.seconds + table.seconds <= CORE_SECONDS
            gain += is_in_time * gains(table, progress.members)
            seconds += is_in_time * table.costs(progress)
        merit = gain / seconds**COST_EXPONENT
        merit[order] = -np.inf
        order.append(int(merit.argmax()))
        searches = {table: table.after(progress, order[-1]) for table, progress in searches.items()}
    return order


def report(tables: Sequence[Table]) -> None:
    learned = learn(tables)
    for turn, candidate in enumerate(learned):
        print(turn, *CANDIDATES[candidate])
    rng = random.Random(0)
    everyone = range(len(CANDIDATES))
    networks = [candidate for candidate in everyone if CANDIDATES[candidate][1].get("mode") != "grown"]
    shuffled = [rng.sample(everyone, N_STARTERS) for _ in range(RANDOM_ORDERS)]

    def errors_of(table: Table) -> dict[str, float]:
        left_out = learn([other for other in tables if other is not table])
        return {
            "Learned on the other tables": table.ensemble_error(left_out),
            "Learned on all tables": table.ensemble_error(learned),
            "Random candidates": float(np.mean([table.ensemble_error(order) for order in shuffled])),
            "The learned ones but for the grown forests": table.ensemble_error(c for c in left_out if c in networks),
            "Only the first learned one": table.ensemble_error(left_out[:1]),
        }

    errors = list(map(errors_of, tables))
    print_header("Starters", "Geometric mean", "Best table", "Worst table")
    for name in errors[0]:
        logs = np.array([own[name] - own["Learned on the other tables"] for own in errors])
        print_row([name, *(f"{np.exp(log):.3f}" for log in (logs.mean(), logs.min(), logs.max()))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--store", type=Path, default=Path("build/predictions"), help="what is there is not trained again"
    )
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    options = parser.parse_args()
    suite = table_suite(options.data, "bench", options.only)
    report(list(on_each_core(partial(Table, options.data, options.store), suite)))
