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

_TOLERATED_LOSS_RATIO = 1.001


@torch.no_grad()
def routed_targets(tree: ANT, rows: Rows) -> dict[Path, Tensor]:
    """Gather the targets of the rows whose single path ends in each leaf. A leaf that none reach is absent."""
    tree.eval()
    chunks = defaultdict(list)
    for x, y in rows.chunks():
        for path, arrived, _ in tree.follow(x):
            chunks[path].append(y[arrived])
    return {path: torch.cat(targets).cpu() for path, targets in chunks.items()}


def prune_unreached(tree: ANT, routed: dict[Path, Tensor], validation: Rows, val_loss: float) -> tuple[ANT, float]:
    """Remove the leaves that no row reaches. One that still carries weight in the mixture stays.

    Args:
        tree: Keeps its leaves.
        routed: As `routed_targets` gives them. Their paths are changed in place to those of the pruned tree.
        validation: The rows on which a removal must do no harm.
        val_loss: The tree's loss on them.

    Returns:
        The pruned tree and its validation loss.
    """
    limit = val_loss * _TOLERATED_LOSS_RATIO
    # A removal changes the paths of other leaves, but not their order.
    leaf_targets = [routed.get(path) for path in tree.root.leaf_paths()]
    unreached = [place for place, y in enumerate(leaf_targets) if y is None]
    for place in reversed(unreached):
        pruned = copy.deepcopy(tree)
        pruned.remove_leaf(tree.root.leaf_paths()[place])
        pruned_loss = evaluate(pruned, validation)
        if pruned_loss <= limit:
            tree = pruned
            val_loss = pruned_loss
            del leaf_targets[place]
    routed.clear()
    for path, y in zip(tree.root.leaf_paths(), leaf_targets, strict=True):
        if y is not None:
            routed[path] = y
    return tree, val_loss


def describe_leaves(tree: ANT, routed: dict[Path, Tensor], problem: Problem) -> list[dict[str, Any]]:
    """Write the document leaves.json, given the `routed_targets` of each leaf."""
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
    """Measure the tree's decidedness and a classifier's accuracy, under names that start with `stage`.

    Decidedness is the mean probability of a row's likeliest leaf: 1 if every router is sure.
    """
    tree.eval()
    likeliest_total = 0.0
    n_right = 0
    for x, y in rows.chunks():
        log_reach, outputs = stacked(tree.arrivals(x))
        likeliest_total += float(log_reach.amax(0).exp().sum())
        if tree.task == "classification":
            n_right += int((tree.mix(log_reach, outputs).argmax(-1) == y).sum())
    metrics = {f"{stage}_decidedness": likeliest_total / rows.n}
    if tree.task == "classification":
        metrics[f"{stage}_val_accuracy"] = n_right / rows.n
    return metrics
