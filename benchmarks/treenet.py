"""TreeNets on cifar10_15k: MCL's k, share depth, bagging and the averaged losses. See docs/benchmarks.md."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from direct import held_out_test, on_each_core, train
from harness import print_header, print_row

from treetune.inputs.preparing.image_data import prepare_images
from treetune.models.metrics import accuracy, oracle_accuracy

BASE = {"heads": 4, "depth": 3, "width": 16, "share_depth": 1, "dropout": 0.0, "augment": "none", "epochs": 6}
VARIANTS: dict[str, dict[str, Any]] = {
    "Independent (k = 4), sharing 1": {},
    **{f"MCL, k = {k}": {"loss": "mcl", "k": k} for k in (3, 2, 1)},
    "MCL, k = 1, from a trained ensemble": {"loss": "mcl", "k": 1, "start": "trained"},
    **{f"Independent, sharing {depth}": {"share_depth": depth} for depth in (0, 2, 3)},
    "Bagging": {"diversity": "bagging"},
    "Score-averaged": {"loss": "score_averaged"},
    "Probability-averaged": {"loss": "probability_averaged"},
}


def run(data: Path, name: str) -> list[object]:
    prepared = prepare_images(data / "cifar10_15k.npz")
    model, result = train(prepared, "treenet", BASE | VARIANTS[name])
    test = held_out_test(prepared)
    heads = model.heads_encoded(test.x, {})
    a_head = sum(accuracy(test.y, heads[:, number]) for number in range(heads.shape[1])) / heads.shape[1]
    scores = [accuracy(test.y, model.predict_encoded(test.x)), oracle_accuracy(test.y, heads), a_head]
    return [name, *(f"{score:.1%}" for score in scores), result.fold_sizes[0][0]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    print_header("Training", "Ensemble mean", "Oracle", "One head", "Parameters")
    for row in on_each_core(partial(run, parser.parse_args().data), VARIANTS):
        print_row(row)
