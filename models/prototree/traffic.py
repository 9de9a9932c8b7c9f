"""The share of images that take each way through a tree of prototypes."""

from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer, TreeT, encoded_chunks
from treetune.models.model import Model
from treetune.models.prototree.topology import Topology, leaves_of


@runtime_checkable
class _GreedyTree(Protocol):
    @property
    def n_leaves(self) -> int: ...

    def chosen_leaves(self, x: Tensor) -> Tensor: ...


class GreedyPathExplainer(Explainer[TreeT]):
    """An explainer that draws an image's greedy path, and counts the images on each."""

    drawn_inference = "greedy"

    @staticmethod
    @torch.no_grad()
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """Count the images whose greedy path ends in each leaf."""
        tree = model.tree
        assert isinstance(tree, _GreedyTree)
        leaves = torch.cat([tree.chosen_leaves(x) for x in encoded_chunks(model, rows.x)])
        return {"leaf_rows": leaves.bincount(minlength=tree.n_leaves).tolist()}

    def traffic(self, subtree: Topology) -> float | None:
        """Return the share of the measured images that end below `subtree`, or None if none were measured."""
        leaf_rows = self.figures.get("leaf_rows")
        return sum(leaf_rows[leaf] for leaf in leaves_of(subtree)) / sum(leaf_rows) if leaf_rows else None
