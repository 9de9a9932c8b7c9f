"""A soft tree whose forks ask whether a prototype is present anywhere in the image."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.prototree.config import Routing
from treetune.models.prototree.topology import Topology, full_tree, greedy_leaves, renumbered, sides
from treetune.models.training.devices.precision import full_precision
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import Batch

_SHARPNESS = 20.0
_TYING_SHARE = 0.4
_LEAST_DISTANCE = 1e-7
_PRIOR_COUNT = 0.3


class ProtoTree(NeuralTree):
    """A Neural Prototype Tree (Nauta et al., 2021), which classifies images.

    `features` turns an image into patches z. Each fork n holds a prototype p_n, and sends the image right
    ("present") with a probability s_n that grows as its nearest patch nears p_n. A leaf l is reached with the
    probability π_l, the product of the turns on its path, and holds class counts c_l. The prediction is
    ŷ = Σ_l π_l · softmax(c_l).

    Args:
        features: Maps a batch of images to a grid of patches, [B, d, H, W].
        d: The channels of a patch, and of a prototype.
        n_classes: The number of classes.
        shape: A height, for a full tree; or a pruned tree's topology, in a list of one. A topology is a leaf's
            number, or a tuple of a prototype's number, the left topology and the right one.
        routing: "distance" is the paper's, s = exp(-min ‖z - p‖), with leaves whose counts are logits.
            "cosine" is s = sigmoid(20 (max cos - r)) with a learned r, and leaves whose counts are frequencies.
        epoch_rows: The rows in an epoch. If given, `loss` updates the leaves in training mode; no optimiser does.

    Attributes:
        prototypes: p, [prototypes, d].
        thresholds: r, [prototypes], with cosine routing. Otherwise None.
        counts: c, a buffer of [leaves, classes].
        topology: The tree's shape.
        below: 1 where a leaf lies left of a prototype, and where it lies right of it, [2, prototypes, leaves].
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
        self.task = "classification"
        self.features = features
        self.routing = routing
        self.epoch_rows = epoch_rows
        self.topology = full_tree(shape) if isinstance(shape, int) else shape[0]
        self.register_buffer("below", sides(self.topology), persistent=False)
        _, n_prototypes, n_leaves = self.below.shape
        self.register_buffer("counts", torch.zeros(n_leaves, n_classes))
        self.prototypes = nn.Parameter(0.5 + 0.1 * torch.randn(n_prototypes, d))
        self.thresholds = nn.Parameter(torch.zeros(n_prototypes)) if routing == "cosine" else None
        # As buffers, the anchors move with the module.
        self.register_buffer("_anchor_inputs", None, persistent=False)
        self.register_buffer("_anchor_cells", None, persistent=False)
        self.body_rate = 1.0
        """The learning rate of `features.body`, as a multiple; pretrained stages need less."""
        self._anchor_weight = 1.0
        self._rows_seen = 0
        self._old_counts = self.counts

    @property
    def n_leaves(self) -> int:
        """The number of leaves, which is one more than that of prototypes."""
        return len(self.counts)

    @property
    def anchors(self) -> tuple[Tensor, Tensor] | None:
        """An input, [prototypes, ...], and a cell, [prototypes], for each prototype. While set, it *is* that patch."""
        if self._anchor_inputs is None or self._anchor_cells is None:
            return None
        return self._anchor_inputs, self._anchor_cells

    @anchors.setter
    def anchors(self, anchors: tuple[Tensor, Tensor] | None) -> None:
        self._anchor_inputs, self._anchor_cells = anchors or (None, None)

    @property
    def warming_up(self) -> bool:
        """Whether the prototypes are still on their way to their anchors."""
        return self._anchor_weight < 1

    def structure(self) -> dict[str, Any]:
        """Return the topology, as JSON."""
        return {"topology": self.topology}

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return the two ways in which one leaf answers alone: "greedy" and "likeliest_leaf"."""
        return {"greedy": partial(self.hard, greedy=True), "likeliest_leaf": partial(self.hard, greedy=False)}

    def rate_factor(self, parameter_name: str) -> float:
        """Return a parameter's learning rate as a multiple of the config's: `body_rate` in `features.body`.

        Args:
            parameter_name: Its name in `named_parameters()`.
        """
        return self.body_rate if parameter_name.startswith("features.body.") else 1.0

    def set_progress(self, progress: float) -> None:
        """Move the prototypes towards their anchors, if they have any, over the first 40% of training.

        Tied all at once, a prototype lands far from what it was, and the tree forgets.

        Args:
            progress: The share of training that is done, from 0 to 1.
        """
        self._anchor_weight = 1.0 if self.anchors is None else min(1.0, progress / _TYING_SHARE)

    def forward(self, x: Tensor) -> Tensor:
        """Mix the leaves' answers, ŷ = Σ_l π_l · softmax(c_l).

        Args:
            x: A batch of what `features` takes.

        Returns:
            log ŷ, [B, classes].
        """
        log_reach = self.log_reach(self._log_turns_of(x))
        return (log_reach[..., None] + self.log_leaves()).logsumexp(1)

    def patches(self, x: Tensor) -> Tensor:
        """Compute the patches z. With cosine routing they have length 1.

        Args:
            x: A batch of what `features` takes.

        Returns:
            The grid's cells, row by row, [B, cells, d].
        """
        return self._normalised(self.features(x).flatten(2).mT.float())

    def patches_and_prototypes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the patches, and the prototypes that they are compared with: those follow `anchors`, if set.

        Args:
            x: A batch of what `features` takes.

        Returns:
            The patches, [B, cells, d], and the prototypes, [prototypes, d].
        """
        if self.anchors is None:
            return self.patches(x), self._normalised(self.prototypes)
        inputs, cells = self.anchors
        together = self.patches(torch.cat([x, inputs]))  # one batch, for batch norm
        z, of_inputs = together.split([len(x), len(inputs)])
        anchored = of_inputs[torch.arange(len(cells), device=cells.device), cells]
        prototypes = torch.lerp(self._normalised(self.prototypes), anchored, self._anchor_weight)
        return z, self._normalised(prototypes)

    def nearest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Find each prototype's nearest patch in each image.

        Args:
            x: A batch of what `features` takes.

        Returns:
            How close the patch is, as its cosine or as minus its distance, and its cell. Both are [B, prototypes].
        """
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
        """Compute the probability s of going right at each fork, by the formula of `routing`.

        Args:
            closeness: As `nearest` gives it, [B, prototypes].

        Returns:
            log(1 - s) and log s, [2, B, prototypes].
        """
        if self.thresholds is not None:
            logit = _SHARPNESS * (closeness - self.thresholds)
            return torch.stack([F.logsigmoid(-logit), F.logsigmoid(logit)])
        log_present = closeness.clamp(max=-_LEAST_DISTANCE)
        log_absent = torch.log(-torch.expm1(log_present))
        return torch.stack([log_absent, log_present])

    def log_reach(self, log_turns: Tensor) -> Tensor:
        """Compute the probability π of reaching each leaf. The sums along all paths are one matrix product.

        Args:
            log_turns: As `log_turns` gives them, [2, B, prototypes].

        Returns:
            log π, [B, leaves].
        """
        with full_precision(log_turns):
            return (log_turns @ self.below).sum(0)

    def log_leaves(self) -> Tensor:
        """Compute the logarithm of each leaf's class probabilities, [leaves, classes].

        They are softmax(c) or, with cosine routing, the frequencies in c after a small prior count.
        """
        if self.routing == "distance":
            return F.log_softmax(self.counts, -1)
        smoothed = self.counts + _PRIOR_COUNT / self.counts.shape[1]
        return F.log_softmax(smoothed.log(), -1)

    def chosen_leaves(self, x: Tensor, greedy: bool = True) -> Tensor:
        """Choose one leaf for each image.

        Args:
            x: A batch of what `features` takes.
            greedy: Go right wherever s > 0.5. Otherwise take the leaf with the largest π.

        Returns:
            The leaves' numbers, [B].
        """
        log_turns = self._log_turns_of(x)
        if greedy:
            return greedy_leaves(log_turns[1] > log_turns[0], self.below)
        return self.log_reach(log_turns).argmax(1)

    def hard(self, x: Tensor, greedy: bool) -> Tensor:
        """Let each image's chosen leaf answer alone.

        Args:
            x: A batch of what `features` takes.
            greedy: As for `chosen_leaves`.

        Returns:
            The logarithm of the class probabilities, [B, classes].
        """
        return self.log_leaves()[self.chosen_leaves(x, greedy)]

    def loss(self, batch: Batch) -> Tensor:
        """Compute the mean of -log ŷ[y]. In training mode, and given `epoch_rows`, also update the leaves.

        Args:
            batch: What `features` takes, and the classes, [B].
        """
        x, y = batch
        terms = self.log_reach(self._log_turns_of(x)) + self.log_leaves().T[y]  # log π_l + log p_l(y), [B, leaves]
        if self.training and self.epoch_rows and not self.warming_up:
            self._update_leaves(terms.detach().softmax(1), y, self.epoch_rows)
        return -terms.logsumexp(1).mean()

    def shrink_to(self, topology: Topology) -> None:
        """Drop every prototype and leaf that `topology` does not name, and number the others anew.

        Args:
            topology: What is to be left, in the present numbering.
        """
        self.topology, prototypes, leaves = renumbered(topology)
        self.below = sides(self.topology).to(self.counts.device)
        self.counts = self.counts[leaves]
        self._rows_seen = 0
        self.prototypes = nn.Parameter(self.prototypes.detach()[prototypes])
        if self.thresholds is not None:
            self.thresholds = nn.Parameter(self.thresholds.detach()[prototypes])

    def _normalised(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1) if self.routing == "cosine" else vectors

    def _log_turns_of(self, x: Tensor) -> Tensor:
        closeness, _ = self.nearest(x)
        return self.log_turns(closeness)

    def _update_leaves(self, shares: Tensor, y: Tensor, epoch_rows: int) -> None:
        """Make the derivative-free update, c ← max(c - c_old · B / N, 0) + u.

        Over an epoch of N rows, the last one's counts c_old give way to this one's. `shares`, [B, leaves], is each
        leaf's share of each row, and u is their sum by class.
        """
        if not self._rows_seen:
            self._old_counts = self.counts.clone()
        self.counts.sub_(self._old_counts, alpha=len(y) / epoch_rows).clamp_(min=0)
        self.counts.index_add_(1, y, shares.T)
        self._rows_seen += len(y)
        if self._rows_seen >= epoch_rows:
            self._rows_seen = 0
