"""The comparisons of the DNDT paper, on the 13 `dndt` tables. See docs/benchmarks.md."""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from direct import held_out_test, on_each_core, train
from harness import print_header, print_row, stored_peers, table_suite
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from swept import sweep
from threadpoolctl import threadpool_limits

from treetune import TreeSearchClassifier
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import accuracy
from treetune.models.predictor import Predictor

WIDEST_TREE = 12
CUT_TABLES = ("iris", "haberman", "car", "pima")
CUT_COLUMNS = 6
CUT_COUNTS = (1, 2, 3, 4, 5)
TRIAL_SECONDS = 8


def prepare(data: Path, table: dict[str, Any]) -> PreparedData:
    folder = data / "tables" / table["name"]
    return prepare_table(
        folder / "train.csv", [table["target"]], task=table["task"], test=folder / "test.csv", n_folds=1
    )


def training(prepared: PreparedData) -> dict[str, Any]:
    return {"epochs": 100, "batch_size": 64 if prepared.dataset.problem.n_rows < 2000 else 256, "learning_rate": 0.05}


def accuracy_on_test(model: Predictor, prepared: PreparedData) -> float:
    test = held_out_test(prepared)
    return accuracy(test.y, model.predict_encoded(test.x))


def accuracies(data: Path, budget: str, table: dict[str, Any]) -> list[float]:
    prepared = prepare(data, table)
    preset = "paper-tree" if len(prepared.dataset.problem.features) <= WIDEST_TREE else "paper-forest"
    model, _ = train(prepared, "dndt", training(prepared) | {"preset": preset}, seconds=TRIAL_SECONDS)
    scores = [accuracy_on_test(model, prepared)]
    x, test_x = (pd.read_csv(data / "tables" / table["name"] / f"{part}.csv") for part in ("train", "test"))
    y, test_y = x.pop(table["target"]), test_x.pop(table["target"])
    network = MLPClassifier((50, 50), max_iter=max(20, 400_000 // len(y)), random_state=0)
    others = [DecisionTreeClassifier(random_state=0), make_pipeline(StandardScaler(), network), DummyClassifier()]
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        searched = TreeSearchClassifier(budget, families="dndt", random_state=0).fit(x, y)
        scores.append(searched.score(test_x, test_y))
        x = pd.get_dummies(x)
        test_x = pd.get_dummies(test_x).reindex(columns=x.columns, fill_value=False)
        return scores + [make_pipeline(SimpleImputer(), other).fit(x, y).score(test_x, test_y) for other in others]


def compare(data: Path, budget: str) -> None:
    tables, peers = table_suite(data, "dndt"), stored_peers(data)
    print_header("Table", "The paper's DNDT", "Searched DNDT", "Decision tree", "50-50 network", "Majority", "`cart32`")
    n_level = 0
    for table, scores in zip(tables, on_each_core(partial(accuracies, data, budget), tables), strict=True):
        cart = peers.accuracy["cart32", table["name"]]
        n_level += round(scores[1], 4) >= cart
        print_row([table["name"], *(f"{score:.1%}" for score in [*scores, cart])])
    print(f"\nThe searched DNDT matches or beats cart32 on {n_level} of {len(tables)}.")


def by_cuts(data: Path, table: dict[str, Any]) -> list[str]:
    prepared = prepare(data, table)
    columns = sorted(prepared.dataset.problem.features, key=lambda feature: -feature.relevance)
    unread = {f"cuts.{column.name}": 0 for column in columns[CUT_COLUMNS:]}
    pins = training(prepared) | {"preset": "paper-tree"} | unread
    rows = data / "tables" / table["name"] / "train.csv"
    flags = [f"--target={table['target']}", f"--task={table['task']}"]
    cells = []
    for n_cuts, swept in sweep(rows, "dndt.cuts", CUT_COUNTS, pins, *flags).items():
        active = f"{swept.entry['metrics']['active_cuts']:.0f} of {n_cuts * len(columns[:CUT_COLUMNS])}"
        cells.append(f"{accuracy_on_test(swept.models[0], prepared):.1%} ({active})")
    return cells


def cuts(data: Path) -> None:
    print_header("Table", "1 cut", *map(str, CUT_COUNTS[1:]))
    for table in table_suite(data, "dndt", CUT_TABLES):
        print_row([table["name"], *by_cuts(data, table)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["compare", "cuts"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", default="20s", help="of one core, for each table's search")
    options = parser.parse_args()
    compare(options.data, options.budget) if options.part == "compare" else cuts(options.data)
