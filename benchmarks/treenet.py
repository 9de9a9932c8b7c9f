"""TreeNets on cifar10_15k: MCL's k, share depth, bagging and the averaged losses. See docs/benchmarks.md."""

import argparse
from pathlib import Path
from typing import Any

from direct import held_out_test
from harness import print_header, print_row
from swept import Swept, sweep

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.models.metrics import accuracy, oracle_accuracy

NETWORK = {"backbone": "small", "heads": 4, "depth": 3, "width": 16, "share_depth": 1, "dropout": 0.0}
BASE = NETWORK | {"optimizer": "adamw", "learning_rate": 0.005, "batch_size": 64, "augment": "none", "epochs": 6}
INDEPENDENT = "Independent (k = 4), sharing 1"
# Each parameter with its further pins, and its values with their rows' names. A name that recurs is the same model.
SWEEPS: dict[str, tuple[dict[str, Any], dict[Any, str]]] = {
    "share_depth": ({}, {1: INDEPENDENT, **{depth: f"Independent, sharing {depth}" for depth in (0, 2, 3)}}),
    "k": ({"loss": "mcl"}, {k: f"MCL, k = {k}" for k in (3, 2, 1)}),
    "start": ({"loss": "mcl", "k": 1}, {"warm_up": "MCL, k = 1", "trained": "MCL, k = 1, from a trained ensemble"}),
    "diversity": ({}, {"random_starts": INDEPENDENT, "bagging": "Bagging"}),
    "loss": ({}, {"score_averaged": "Score-averaged", "probability_averaged": "Probability-averaged"}),
}


def figures(swept: Swept, test: Examples) -> list[object]:
    [model] = swept.models
    heads = model.heads_encoded(test.x, {})
    a_head = sum(accuracy(test.y, heads[:, number]) for number in range(heads.shape[1])) / heads.shape[1]
    scores = [accuracy(test.y, model.predict_encoded(test.x)), oracle_accuracy(test.y, heads), a_head]
    return [*(f"{score:.1%}" for score in scores), swept.entry["params"]]


def main(images: Path) -> None:
    test = held_out_test(prepare_images(images))
    print_header("Training", "Ensemble mean", "Oracle", "One head", "Parameters")
    printed = set()
    for parameter, (pins, names) in SWEEPS.items():
        for value, swept in sweep(images, f"treenet.{parameter}", names, BASE | pins).items():
            if names[value] not in printed:
                printed.add(names[value])
                print_row([names[value], *figures(swept, test)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data / "cifar10_15k.npz")
