"""The scorecard beside an EBM, and the readable tree beside CART, on the `bench` tables. See docs/benchmarks.md.

Each run is added to a file of JSON lines as it ends, and one that is there already is not repeated.
"""

import argparse
import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from automl import geometric_mean, run_peer
from harness import print_header, print_row, save_chart, scratch_home, search_table, table_suite

SEARCHES = {"scorecard": ["--scorecard", "--budget=45s"], "default": ["--budget=60s"]}
TOOLS = ["cart32", "ebm", *SEARCHES]
EBM_SECONDS = 120
COMPARISONS = {
    "`--scorecard`, 45 s, over the EBM": (("scorecard", "scorecard"), ("ebm", "ebm")),
    "`scorecard` of a default search over the EBM": (("default", "scorecard"), ("ebm", "ebm")),
    "`readable` of a default search over CART": (("default", "readable"), ("cart32", "cart32")),
    "`scorecard` of a default search over its `best`": (("default", "scorecard"), ("default", "best")),
    "`readable` of a default search over its `best`": (("default", "readable"), ("default", "best")),
}


def run_search(data: Path, table: dict[str, Any], tool: str) -> list[dict[str, Any]]:
    """Return a line for each pick. A scorecard's has the sizes that its trial tried."""
    from treetune.models.scorecard.reporting import SIZES
    from treetune.search.control.jobs import find_job
    from treetune.search.storage.study import Study

    with scratch_home():
        result = search_table(data, table, *SEARCHES[tool])
        trials = {ended.record.number: ended for _, ended in Study(find_job(result["job"]).store).recover()}
    lines = []
    for name, pick in result["picks"].items():
        trial = trials[pick["trials"][0]]
        lines.append(
            {
                "model": name,
                "error": pick["test_error"],
                "seconds": result["wall_seconds"],
                "trial_seconds": trial.record.seconds,
                "trials": result["trials"]["complete"],
                "classes": result["data"].get("classes", 0),
                "sizes": trial.artifacts.get(SIZES),
                **{key: pick.get(key) for key in ("val_error", "cells", "terms", "leaves", "params", "notes")},
            }
        )
    return lines


def measure(options: argparse.Namespace) -> pd.DataFrame:
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    lines = [json.loads(line) for line in options.results.read_text().splitlines()]
    for tool, table in product(options.tools, table_suite(options.data, "bench", options.only)):
        key = {"tool": tool, "table": table["name"]}
        if any(key.items() <= line.items() for line in lines):
            continue
        if tool in SEARCHES:
            new = run_search(options.data, table, tool)
        else:
            python = options.peers / "bin" / "python"
            new = [{"model": tool, **run_peer(python, options.data, table, tool, EBM_SECONDS)}]
        lines += [key | line for line in new]
        with options.results.open("a") as file:
            file.writelines(json.dumps(key | line) + "\n" for line in new)
        print(*key.values(), *(f"{line['model']} {line['error']:.5g}" for line in new), file=sys.stderr)
    return pd.DataFrame(lines).set_index(["tool", "model", "table"])


def figures(results: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return one figure by table, with a column for each tool and model. Those that have not run are empty."""
    wanted = sorted({side for sides in COMPARISONS.values() for side in sides})
    return results.reindex(columns=[name])[name].unstack(["tool", "model"], sort=False).reindex(columns=wanted)


def report(results: pd.DataFrame) -> None:
    errors = figures(results, "error")
    cells = figures(results, "cells").astype("Int64")
    columns = {
        "EBM": errors["ebm", "ebm"],
        "Bags": figures(results, "bags").astype("Int64")["ebm", "ebm"],
        "`--scorecard`": errors["scorecard", "scorecard"],
        "Cells": cells["scorecard", "scorecard"],
        "`scorecard`": errors["default", "scorecard"],
        "Its cells": cells["default", "scorecard"],
        "CART": errors["cart32", "cart32"],
        "`readable`": errors["default", "readable"],
        "Leaves": figures(results, "leaves").astype("Int64")["default", "readable"],
        "`best`": errors["default", "best"],
    }
    print_header("Table", *columns)
    for table, row in pd.DataFrame(columns).astype(object).fillna("").iterrows():
        print_row([table, *row])

    print_header("Error of", "Tables", "Geometric mean", "Median", "Worst", "Wins")
    for name, (ours, theirs) in COMPARISONS.items():
        ratios = (errors[ours] / errors[theirs]).dropna()
        if len(ratios):
            summary = [f"{value:.3f}" for value in (geometric_mean(ratios), ratios.median())]
            print_row([name, len(ratios), *summary, f"{ratios.max():.3f} ({ratios.idxmax()})", int((ratios < 1).sum())])
    has_one_score = figures(results, "classes").max(axis="columns") <= 2
    print("\nMedian cells on binary and regression tables:", cells[has_one_score].median().dropna().to_dict())


def plot(results: pd.DataFrame, path: Path) -> None:
    """Draw each card's test error over the EBM's against its cells, and through it its trial's validation curve."""
    import matplotlib.pyplot as plt

    cards = results.loc["scorecard"].loc["scorecard"]
    cards = cards.assign(ratio=cards.error / figures(results, "error")["ebm", "ebm"]).dropna(subset="ratio")
    _, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    kinds = cards.classes.map(lambda n: "Regression" if not n else "Two classes" if n == 2 else "More classes")
    for colour, (kind, own) in enumerate(cards.groupby(kinds)):
        axes.scatter(own.cells, own.ratio, color=f"C{colour}", label=kind, zorder=3)
        for table, card in own.iterrows():
            sizes = pd.DataFrame(card.sizes)
            axes.plot(sizes.cells, card.ratio * sizes.val_error / card.val_error, color=f"C{colour}", alpha=0.3)
            axes.annotate(table, (card.cells, card.ratio), (3, 3), textcoords="offset points", fontsize=7)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Cells", ylabel="Test error over the EBM's")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    save_chart(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tools", nargs="*", default=TOOLS, choices=TOOLS)
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="their environment; made if missing")
    parser.add_argument("--results", type=Path, default=Path("build/interpretable.jsonl"))
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    report(measured := measure(arguments))
    if arguments.plot:
        plot(measured, arguments.plot)
