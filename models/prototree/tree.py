"""A soft tree whose forks ask whether a prototype is present anywhere in the image."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.prototree.topology import Topology, full_tree, renumbered, sides
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.precision import full_precision
from treetune.models.training.rows import Batch

Routing = Literal["distance", "cosine"]

_SHARPNESS = 20.0
_TYING_SHARE = 0.4
_LEAST_DISTANCE = 1e-7
_PRIOR_COUNT = 0.3


class ProtoTree(NeuralTree):
    """`features` maps a batch to a grid of patches, [B, d, H, W].

    Args:
        shape: A height, for a full tree; or a pruned tree's topology, in a list of one.
        routing: "distance" is the paper's, s = exp(-min ‖z - p‖), with leaves whose counts are logits.
            "cosine" is s = sigmoid(20 (max cos - r)) with a learned r, and leaves whose counts are frequencies.
        epoch_rows: The rows in an epoch. If given, `loss` updates the leaves in training mode; no optimiser does.
    """

    counts: Tensor
    below: Tensor
    _anchor_inputs: Tensor | None
    _anchor_cells: Tensor | None

    def __init__(
        self,
        features: nn.Module,
        d: int,
        n_classes: int,
        shape: int | list[Topology],
        routing: Routing = "distance",
        epoch_rows: int | None = None,
    ) -> None:
        super().__init__()
        self.task, self.features, self.routing, self.epoch_rows = "classification", features, routing, epoch_rows
        self.topology = full_tree(shape) if isinstance(shape, int) else shape[0]
        self.register_buffer("below", sides(self.topology), persistent=False)
        _, n_prototypes, n_leaves = self.below.shape
        self.register_buffer("counts", torch.zeros(n_leaves, n_classes))
        self.prototypes = nn.Parameter(0.5 + 0.1 * torch.randn(n_prototypes, d))
        self.thresholds = nn.Parameter(torch.zeros(n_prototypes)) if routing == "cosine" else None
        self.register_buffer("_anchor_inputs", None, persistent=False)
        self.register_buffer("_anchor_cells", None, persistent=False)
        self._tie = 1.0
        self._rows_seen, self._old_counts = 0, self.counts

    @property
    def n_leaves(self) -> int:
        return len(self.counts)

    @property
    def anchors(self) -> tuple[Tensor, Tensor] | None:
        """An input and a cell for each prototype. While set, each prototype *is* that patch."""
        inputs, cells = self._anchor_inputs, self._anchor_cells
        return None if inputs is None or cells is None else (inputs, cells)

    @anchors.setter
    def anchors(self, anchors: tuple[Tensor, Tensor] | None) -> None:
        self._anchor_inputs, self._anchor_cells = anchors or (None, None)  # as buffers, they move with the module

    def structure(self) -> dict[str, Any]:
        return {"topology": self.topology}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"greedy": partial(self.hard, greedy=True), "likeliest_leaf": partial(self.hard, greedy=False)}

    def set_progress(self, progress: float) -> None:
        # Tied all at once, a prototype lands far from what it was, and the tree forgets.
        self._tie = 1.0 if self.anchors is None else min(1.0, progress / _TYING_SHARE)

    @property
    def warming_up(self) -> bool:
        return self._tie < 1

    def patches(self, x: Tensor) -> Tensor:
        """[B, cells, d]"""
        z: Tensor = self.features(x).flatten(2).mT.float()
        return F.normalize(z, dim=-1) if self.routing == "cosine" else z

    def patches_and_prototypes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        def unit(prototypes: Tensor) -> Tensor:
            return F.normalize(prototypes, dim=-1) if self.routing == "cosine" else prototypes

        if self.anchors is None:
            return self.patches(x), unit(self.prototypes)
        inputs, cells = self.anchors
        z, anchored = self.patches(torch.cat([x, inputs])).split([len(x), len(inputs)])  # one batch, for batch norm
        patches = anchored[torch.arange(len(cells), device=cells.device), cells]
        return z, unit(torch.lerp(unit(self.prototypes), patches, self._tie))

    def nearest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """How close each prototype's nearest patch is (cosine, or minus distance), and its cell. [B, prototypes]"""
        z, prototypes = self.patches_and_prototypes(x)
        with full_precision(x):
            if self.routing == "cosine":
                closeness, cells = (z @ prototypes.T).max(1)
                return closeness, cells
            # The expanded square finds the patch quickly, but cancels near 0, where projected prototypes sit.
            with torch.no_grad():
                cells = (z.square().sum(-1, keepdim=True) - 2 * z @ prototypes.T).argmin(1)
            closest = z.gather(1, cells[..., None].expand(-1, -1, z.shape[-1]))
            return -torch.linalg.vector_norm(closest - prototypes, dim=-1), cells

    def log_turns(self, closeness: Tensor) -> Tensor:
        """[2, B, prototypes]: log(1 - s) and log s."""
        if self.thresholds is not None:
            logit = _SHARPNESS * (closeness - self.thresholds)
            return torch.stack([F.logsigmoid(-logit), F.logsigmoid(logit)])
        log_present = closeness.clamp(max=-_LEAST_DISTANCE)
        return torch.stack([torch.log(-torch.expm1(log_present)), log_present])

    def log_reach(self, log_turns: Tensor) -> Tensor:
        """log π, [B, leaves]: the sum along each path, as one product."""
        with full_precision(log_turns):
            return (log_turns @ self.below).sum(0)

    def log_leaves(self) -> Tensor:
        if self.routing == "distance":
            return F.log_softmax(self.counts, -1)
        return F.log_softmax((self.counts + _PRIOR_COUNT / self.counts.shape[1]).log(), -1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.log_reach(self.log_turns(self.nearest(x)[0]))[..., None] + self.log_leaves()).logsumexp(1)

    def chosen_leaves(self, x: Tensor, greedy: bool = True) -> Tensor:
        """Going right wherever s > 0.5; or the leaf with the largest π."""
        log_turns = self.log_turns(self.nearest(x)[0])
        if greedy:
            goes_right = log_turns[1] > log_turns[0]
            log_turns = -torch.stack([goes_right, ~goes_right]).float()  # each wrong turn costs 1
        return self.log_reach(log_turns).argmax(1)

    def hard(self, x: Tensor, greedy: bool) -> Tensor:
        return self.log_leaves()[self.chosen_leaves(x, greedy)]

    def loss(self, batch: Batch) -> Tensor:
        x, y = batch
        terms = self.log_reach(self.log_turns(self.nearest(x)[0])) + self.log_leaves().T[y]
        if self.training and self.epoch_rows and not self.warming_up:
            self._update_leaves(terms.detach().softmax(1), y, self.epoch_rows)
        return -terms.logsumexp(1).mean()

    def _update_leaves(self, shares: Tensor, y: Tensor, epoch_rows: int) -> None:
        """The derivative-free update: over an epoch, the last one's counts give way to this one's."""
        if not self._rows_seen:
            self._old_counts = self.counts.clone()
        self.counts.sub_(self._old_counts, alpha=len(y) / epoch_rows).clamp_(min=0).index_add_(1, y, shares.T)
        self._rows_seen = 0 if self._rows_seen + len(y) >= epoch_rows else self._rows_seen + len(y)

    def shrink_to(self, topology: Topology) -> None:
        """Drop every prototype and leaf that `topology`, in the present numbering, does not name."""
        self.topology, prototypes, leaves = renumbered(topology)
        self.below = sides(self.topology).to(self.counts.device)
        self.counts, self._rows_seen = self.counts[leaves], 0
        self.prototypes = nn.Parameter(self.prototypes.detach()[prototypes])
        if self.thresholds is not None:
            self.thresholds = nn.Parameter(self.thresholds.detach()[prototypes])
