"""The readable tree on the `bench` tables, beside a stored CART of at most 32 leaves. See docs/readable.md."""

import argparse
import statistics
from pathlib import Path

from harness import print_header, print_row, scratch_home, search_table, stored_peers, table_suite

SEARCHES = {
    "constant": ["--readable"],
    "linear": ["--readable", "--set=ant.leaves=linear"],
    "default": [],  # the readable pick of a search for the best model
}
TARGETS = {"constant": 0.90, "linear": 0.70}


def compare(data: Path, part: str, only: list[str], budget: str) -> None:
    cart = stored_peers(data).error["cart32"]
    print_header("Table", part, "cart32", "Ratio", "Leaves", "Parameters", "Trials", "Seconds", "Stolen")
    ratios = []
    for table in table_suite(data, "bench", only or list(cart.index)):
        with scratch_home():
            result = search_table(data, table, "--budget", budget, *SEARCHES[part])
        pick, name = result["picks"]["readable"], table["name"]
        ratios.append(pick["test_error"] / cart[name])
        sizes = pick["leaves"], pick["params"], result["trials"]["complete"]
        clock = f"{result['wall_seconds']:.1f}", result["stolen"]
        print_row([name, pick["test_error"], cart[name], f"{ratios[-1]:.3f}", *sizes, *clock])
    target = f" (target: at most {TARGETS[part]:.2f})" if part in TARGETS else ""
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3f}{target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=SEARCHES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", default="45s")
    parser.add_argument("--only", nargs="*", default=[], metavar="TABLE")
    options = parser.parse_args()
    compare(options.data, options.part, options.only, options.budget)
