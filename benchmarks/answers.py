"""How well thresholds, intervals and Shapley reasons do on test rows. See docs/benchmarks.md."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_header, print_row, scratch_home, search, search_table, table_suite

import treetune
from treetune.inputs.profiles.references import N_REFERENCES, reference_rows
from treetune.models.answers.effects import owners_of
from treetune.models.answers.shapley import shapley_effects
from treetune.models.metrics import get_metric
from treetune.models.predictor import Predictor
from treetune.models.reading import Reader

COVERAGES = (0.8, 0.9, 0.95)
EXPLAINED_ROWS = 20
MORE_REFERENCES = 8  # times as many, for the values that the product's are compared with


def coverage_cells(model: Predictor, test: Path, actual: np.ndarray) -> list[str]:
    """The share covered at each level; and at 90%, that of the narrowest and widest fifths, and their widths' ratio."""
    intervals = {level: model.predict_frame(test, interval=level) for level in COVERAGES}
    covered = {level: ((ends.lower <= actual) & (actual <= ends.upper)).to_numpy() for level, ends in intervals.items()}
    widths = (intervals[0.9].upper - intervals[0.9].lower).to_numpy()
    narrowest, *_, widest = np.array_split(np.argsort(widths, kind="stable"), 5)
    shares = [*covered.values(), covered[0.9][narrowest], covered[0.9][widest]]
    return [*(f"{rows.mean():.1%}" for rows in shares), f"{widths[widest].mean() / widths[narrowest].mean():.1f}"]


def reason_cells(model: Predictor, rows: pd.DataFrame) -> list[object]:
    """A row's time, how often its first reason is that of a longer estimate, and how far the effects are from those."""
    started = time.perf_counter()
    model.predict_frame(rows, reasons=3)
    milliseconds = 1000 * (time.perf_counter() - started) / len(rows)
    profile = model.saved.profile
    (reading,) = Reader(model.schema, profile).parts(rows)
    outputs = np.zeros((len(rows), 1), dtype=np.intp)
    own, longer = (
        shapley_effects(
            model.predict_encoded, reading.x, outputs, reference_rows(model.schema, profile, n), owners_of(model.schema)
        )
        for n in (N_REFERENCES, N_REFERENCES * MORE_REFERENCES)
    )
    same_first = (own.ranking()[:, 0, 0] == longer.ranking()[:, 0, 0]).mean()
    distance = np.abs(own.by_column - longer.by_column).sum() / np.abs(longer.by_column).sum()
    return [len(model.schema.inputs), f"{milliseconds:.0f}", f"{same_first:.0%}", f"{distance:.0%}"]


def intervals_and_reasons(data: Path, budget: str) -> None:
    print_header(
        *("Table", "Test rows", *(f"Covered at {level:.0%}" for level in COVERAGES)),
        *("Narrowest fifth", "Widest fifth", "Widest over narrowest"),
        *("Columns", "Reasons, ms a row", "Same first reason", "Distance"),
    )
    for table in table_suite(data, "bench"):
        if table["task"] == "regression":
            test = data / "tables" / table["name"] / "test.csv"
            rows = pd.read_csv(test, dtype=str, keep_default_na=False)
            with scratch_home():
                model = treetune.load(search_table(data, table, f"--budget={budget}")["job"])
            covered = coverage_cells(model, test, rows[table["target"]].to_numpy(float))
            print_row([table["name"], len(rows), *covered, *reason_cells(model, rows.head(EXPLAINED_ROWS))])


def rare_positives(n_rows: int, seed: int) -> pd.DataFrame:
    """One row in a thousand is positive, and lies two standard deviations out in three of ten columns."""
    rng = np.random.default_rng(seed)
    is_positive = np.arange(n_rows) % 1000 == 0
    x = rng.normal(size=(n_rows, 10)) + 2 * np.outer(is_positive, np.arange(10) < 3)
    return pd.DataFrame(x.round(3)).add_prefix("x").assign(y=is_positive.astype(int))


def thresholds(budget: str) -> None:
    print_header("Metric", "Threshold", "Test score", "At 0.5", "At the best threshold for the test rows")
    test = rare_positives(200_000, seed=1)
    y = test.y.to_numpy()
    for name in ("balanced_accuracy", "f1"):
        with scratch_home() as home:
            rare_positives(100_000, seed=0).to_csv(path := home / "table.csv", index=False)
            model = treetune.load(search(path, "--target=y", f"--metric={name}", f"--budget={budget}")["job"])
        probabilities = model.predict_proba(test)[:, 1]
        own, even, *others = (
            get_metric(name).score(y, np.eye(2)[(probabilities >= threshold).astype(int)])
            for threshold in (model.threshold, 0.5, *probabilities[y == 1])
        )
        print_row([name, model.threshold, f"{own:.3f}", f"{even:.3f}", f"{max(others):.3f}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="for intervals and reasons; without it, thresholds")
    parser.add_argument("--budget", default="25s")
    given = parser.parse_args()
    warnings.simplefilter("ignore", treetune.UnfamiliarValuesWarning)
    if given.data:
        intervals_and_reasons(given.data, given.budget)
    else:
        thresholds(given.budget)
