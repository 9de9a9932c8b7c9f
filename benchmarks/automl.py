"""treetune beside other tools on the `bench` tables, one at a time on the same cores. See docs/benchmarks.md.

Each run is added to a CSV file as it ends, and one that is there already is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fetch import fetch
from harness import print_header, print_row, save_chart, scratch_home, search_table, table_suite
from peer import CORES, PEERS, prediction_speed

HERE = Path(__file__).parent
OURS = {"treetune": [], "random": ["--sampler=random"]}
TIMED = (*OURS, "autogluon", "autogluon_best", "realmlp", "tabm", "flaml")
KEY = ["table", "tool", "budget"]
PARTS = {
    "single_error": "`single`",
    "folds_error": "`best` without its refits",
    "starters_error": "The starters alone, without refits",
    "scorecard_error": "`scorecard`",
    "readable_error": "`readable`",
}
COUNTS = ["trials", "complete", "training_share", "failed_models"]
COLUMNS = [*KEY, "error", "seconds", "latency_ms", "rows_a_second", *PARTS, *COUNTS]


def errors_without_refits(job: str) -> dict[str, float]:
    """Select the ensemble again, from all of a finished job's trials and from its starters, and score each."""
    from treetune.inputs.dataset import Dataset, Examples
    from treetune.models.predictor import Predictor
    from treetune.search.planning.plan import make_plan
    from treetune.search.results.selection import select_picks
    from treetune.search.storage.file_store import FileJobStore
    from treetune.search.storage.study import Study
    from treetune.search.storage.trial_store import StoredTrials
    from treetune.search.system.workspace import JobFolder

    folder = JobFolder.named(job)
    store = FileJobStore(folder)
    stored = StoredTrials(folder)
    dataset = Dataset.load(folder.dataset)
    test = Examples.load(folder.test_data)
    plan = make_plan(store.read_record().spec, dataset.problem)
    complete = [ended.record for _, ended in Study(store).recover() if ended.record.state == "complete"]
    starters = [asdict(own.config(params)) for own in plan.all_plans for params in own.starters()]

    def error_of(trials: list[Any]) -> float:
        y = dataset.validation_targets()
        best = select_picks(trials, stored.predictions, y, dataset.n_folds, plan.metric, plan.limits)["best"]
        return plan.metric.error(test.y, Predictor(stored.ensemble(best.shares)).predict_encoded(test.x))

    return {
        "folds_error": error_of(complete),
        "starters_error": error_of([record for record in complete if record.config in starters]),
    }


def run_treetune(data: Path, table: dict[str, Any], tool: str, budget: int) -> dict[str, float]:
    import treetune
    from treetune.search.control.jobs import find_job
    from treetune.search.storage.study import Study

    with scratch_home():
        result = search_table(data, table, f"--budget={budget}s", *OURS[tool])
        trials = [ended.record for _, ended in Study(find_job(result["job"]).store).recover()]
        rows = pd.read_csv(data / "tables" / table["name"] / "test.csv")
        speed = prediction_speed(treetune.load(result["job"]).predict, rows)
        parts = errors_without_refits(result["job"]) if tool == "treetune" else {}
    return {
        "error": result["picks"]["best"]["test_error"],
        **{f"{name}_error": pick["test_error"] for name, pick in result["picks"].items() if f"{name}_error" in PARTS},
        "seconds": result["wall_seconds"],
        "trials": len(trials),
        "complete": result["trials"]["complete"],
        # A trial that the budget cut off has no worker on record, and its time is wasted.
        "training_share": sum(trial.seconds for trial in trials if trial.worker) / CORES / result["wall_seconds"],
        **speed,
        **parts,
    }


def run_peer(python: Path, data: Path, table: dict[str, Any], tool: str, budget: int) -> dict[str, float]:
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-r", HERE / "peers.txt"], check=True, stdout=sys.stderr)
    given = [tool, data / "tables" / table["name"], table["target"], table["task"], str(budget)]
    environment, started = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}, time.time()
    done = subprocess.run([python, HERE / "peer.py", *given], env=environment, stdout=subprocess.PIPE, check=True)
    scores = json.loads(done.stdout.splitlines()[-1])
    return {"seconds": scores.pop("ended") - started, **scores}


def measure(options: argparse.Namespace) -> pd.DataFrame:
    if not options.results.exists():
        options.results.parent.mkdir(parents=True, exist_ok=True)
        options.results.write_text(",".join(COLUMNS) + "\n")
    tables = table_suite(options.data, "bench", options.only)[: options.first]
    for budget, table, tool in product(options.budgets, tables, options.tools):
        key = (table["name"], tool, budget if tool in TIMED else 0)
        if key in pd.read_csv(options.results, index_col=KEY).index:
            continue
        if tool in OURS:
            scores = run_treetune(options.data, table, tool, budget)
        else:
            scores = run_peer(options.peers / "bin" / "python", options.data, table, tool, budget)
        row = pd.DataFrame([dict(zip(KEY, key, strict=True)) | scores], columns=COLUMNS)
        row.to_csv(options.results, mode="a", header=False, index=False, float_format="%.6g")
        print(*key, f"{scores['error']:.5g} in {scores['seconds']:.1f} s", file=sys.stderr)
    return pd.read_csv(options.results)


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def by_table(results: pd.DataFrame, value: str) -> pd.DataFrame:
    return results.pivot_table(value, "table", ["tool", "budget"], sort=False)


def report(results: pd.DataFrame) -> None:
    errors, seconds = by_table(results, "error"), by_table(results, "seconds")
    names = [f"{tool}, {budget} s" if budget else tool for tool, budget in errors]
    for figures in (errors, by_table(results, "latency_ms"), by_table(results, "rows_a_second")):
        print_header("Table", *names)
        for table, row in figures[errors.columns].iterrows():
            print_row([table, *row.astype(object).fillna("")])
    for ours in (column for column in errors if column[0] == "treetune"):
        print_header(
            f"treetune, {ours[1]} s, over", "Tables", "Geometric mean", "Median", "Worst", "Wins", "Its seconds"
        )
        for other, name in zip(errors, names, strict=True):
            ratios, took = (errors[ours] / errors[other]).dropna(), seconds[other]
            summary = [geometric_mean(ratios), ratios.median(), ratios.max(), int((ratios < 1).sum())]
            print_row([name, len(ratios), *summary, f"{took.min():.0f} to {took.max():.0f}"])
        print_header(f"Over treetune's `best`, {ours[1]} s", "Geometric mean", "Least", "Most")
        for column, name in PARTS.items():
            ratios = (by_table(results, column)[ours] / errors[ours]).dropna()
            print_row([name, geometric_mean(ratios), ratios.min(), ratios.max()])
    for column in COUNTS:
        print(column, by_table(results, column).describe().loc[["min", "50%", "max"]].round(3), sep="\n")


def plot(results: pd.DataFrame, path: Path) -> None:
    """Each tool's error over treetune's in a minute, on the tables that treetune has run with every budget."""
    import matplotlib.pyplot as plt

    errors = by_table(results, "error")
    errors = errors.loc[errors["treetune"].dropna().index].dropna(axis=1)
    ratios = errors.div(errors["treetune", 60], axis=0).apply(geometric_mean)
    seconds = by_table(results, "seconds").loc[errors.index].median()
    _, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for tool in ratios.index.unique("tool").drop("cart32", errors="ignore"):
        budgets = ratios[tool].sort_index().index
        axes.plot(seconds[tool][budgets], ratios[tool][budgets], marker="o", label=tool)
    axes.set(xscale="log", xlabel="Wall seconds (median)", ylabel=f"Relative test error, {len(errors)} tables")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    save_chart(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fetch", action="store_true", help="first download the tables from OpenML into DATA")
    parser.add_argument("--budgets", nargs="+", type=int, default=[60], metavar="SECONDS")
    parser.add_argument("--tools", nargs="*", default=["treetune", "autogluon"], choices=[*OURS, *PEERS])
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    parser.add_argument("--first", type=int, metavar="N", help="only so many tables, in the index's order")
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="their environment; made if missing")
    parser.add_argument("--results", type=Path, default=Path("build/automl.csv"))
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    if arguments.fetch:
        fetch(arguments.data)
    report(measured := measure(arguments))
    if arguments.plot:
        plot(measured, arguments.plot)
