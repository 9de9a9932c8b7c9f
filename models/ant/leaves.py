"""Where rows go, and the removal of leaves that none reach."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from treetune.inputs.problem import Problem
from treetune.models.ant.tree import ANT, Path, stacked
from treetune.models.training.loop import evaluate
from treetune.models.training.rows import Rows

_HARMLESS = 1.001


@torch.no_grad()
def routed_targets(tree: ANT, rows: Rows) -> dict[Path, Tensor]:
    """The targets of the rows whose single path ends in each leaf. A leaf that none reach is absent."""
    parts = defaultdict(list)
    for x, y in rows.chunks():
        for path, arrived, _ in tree.eval().follow(x):
            parts[path].append(y[arrived])
    return {path: torch.cat(targets).cpu() for path, targets in parts.items()}


def prune_unreached(tree: ANT, routed: dict[Path, Tensor], validation: Rows, val_loss: float) -> tuple[ANT, float]:
    """The tree without the leaves that `routed` lacks, and its loss. `routed` is renamed to match.

    A leaf that is never the likeliest may still carry weight in the mixture, and then it stays.
    """
    limit = val_loss * _HARMLESS
    paths = tree.root.leaf_paths()
    reached = [routed.get(path) for path in paths]
    for place in reversed(range(len(paths))):
        if reached[place] is None:
            pruned = copy.deepcopy(tree)
            pruned.remove_leaf(tree.root.leaf_paths()[place])
            if (loss := evaluate(pruned, validation)) <= limit:
                tree, val_loss = pruned, loss
                del reached[place]
    routed.clear()
    routed.update({path: y for path, y in zip(tree.root.leaf_paths(), reached, strict=True) if y is not None})
    return tree, val_loss


def describe_leaves(tree: ANT, routed: dict[Path, Tensor], problem: Problem) -> list[dict[str, Any]]:
    """The document leaves.json."""
    n_rows = sum(map(len, routed.values()))
    leaves = []
    for path in tree.root.leaf_paths():
        y = routed.get(path, torch.zeros(0, dtype=torch.long))
        leaf: dict[str, Any] = {
            "path": path,
            "transformers": tree.n_transformers(path),
            "params": tree.path_parameters(path),
            "traffic": len(y) / n_rows,
        }
        if problem.task == "classification":
            counts = zip(problem.outputs, y.bincount(minlength=problem.n_outputs).tolist(), strict=True)
            leaf["classes"] = {label: count / len(y) for label, count in counts if count}
        leaves.append(leaf)
    return leaves


@torch.no_grad()
def routing_metrics(tree: ANT, rows: Rows, stage: str) -> dict[str, float]:
    """`decidedness` is the mean probability of a row's likeliest leaf: 1 if every router is sure."""
    likeliest = hits = 0.0
    for x, y in rows.chunks():
        log_reach, outputs = stacked(tree.eval().arrivals(x))
        likeliest += float(log_reach.amax(0).exp().sum())
        if tree.task == "classification":
            hits += float((tree.mix(log_reach, outputs).argmax(-1) == y).sum())
    accuracy = {f"{stage}_val_accuracy": hits / rows.n} if tree.task == "classification" else {}
    return {f"{stage}_decidedness": likeliest / rows.n, **accuracy}
