"""The draft as a soft ANT, so that all its weighted splits and its leaves can move together by gradient descent."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.draft import Branch, Drafting, Node, Place, nodes
from treetune.models.readable.learning.leaves import Leaf
from treetune.models.readable.learning.splits import Sum
from treetune.models.readable.learning.table import Floats
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import train
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.rows import Batch, Rows, TrainingData

_SHARPENING = 8.0
_FAR = 1e3
_SLOTS = 3


def relax(tree: Node, drafting: Drafting, config: ReadableConfig, deadline: Deadline) -> Node:
    """The same terms in each split and leaf, with other weights."""
    if not any(isinstance(node, Branch) and isinstance(node.split, Sum) for node in nodes(tree)):
        return tree
    soft = _SoftTree(tree, drafting, config)
    rows = Rows.of(soft.inputs, soft.leaf_inputs, soft.targets)
    table = drafting.table
    data = TrainingData(*(rows.take(torch.from_numpy(part)) for part in (table.training, table.validation)))
    train(soft, data, config, deadline)
    return soft.hardened(tree)


class _SoftTree(Trainee):
    """Each split sees its terms whitened on its own rows, so one rate and one sharpness suit them all."""

    def __init__(self, tree: Node, drafting: Drafting, config: ReadableConfig) -> None:
        super().__init__()
        self._config, self._sharpness = config, config.sharpness
        table, fitter = drafting.table, drafting.leaves
        self._classifies = fitter.classifies
        places = list(drafting.places(drafting.at_root(tree)))
        branches = [(place.node, place) for place in places if isinstance(place.node, Branch)]
        leaves = [(place.node, place) for place in places if isinstance(place.node, Leaf)]

        everything = np.arange(len(fitter.y))
        inputs = np.zeros((len(branches), _SLOTS, len(everything)), np.float32)
        directions, offsets = np.zeros((len(branches), _SLOTS)), np.zeros(len(branches))
        self._whitening: list[tuple[Floats, Floats]] = []
        for number, (branch, place) in enumerate(branches):
            if isinstance(split := branch.split, Sum):
                values = table.values(split.terms, everything)
                centre, whiten = _whitening(values[:, place.rows])
                direction = np.linalg.solve(whiten.T, split.weights)
                length = np.linalg.norm(direction)
                inputs[number, : len(values)] = whiten @ (values - centre[:, None])
                directions[number, : len(values)] = direction / length
                offsets[number] = (split.threshold - centre @ split.weights) / length
            else:  # it stays as it is: no row is near enough to give it a gradient
                centre, whiten = np.empty(0), np.empty(0)
                inputs[number, 0], directions[number, 0] = np.where(split.holds(table, everything), -_FAR, _FAR), 1
            self._whitening.append((centre, whiten))
        self.inputs = torch.from_numpy(inputs).permute(2, 1, 0).contiguous()  # [rows, terms, splits]
        self.directions, self.offsets = _parameter(directions.T), _parameter(offsets)
        below = [[set(nodes(side)) for side in (branch.yes, branch.no)] for branch, _ in branches]
        self._paths = torch.tensor([[float(leaf in sides[n]) for leaf, _ in leaves] for n in (0, 1) for sides in below])

        # A leaf's terms are centred on its own rows too.
        self.leaf_inputs = torch.from_numpy(fitter.x).float()
        self.targets = torch.from_numpy(fitter.y).float()
        no_terms = np.zeros((len(fitter.terms), fitter.n_outputs))
        weights = np.stack([no_terms if leaf.weights is None else leaf.weights for leaf, _ in leaves])
        centres = np.stack([_centre(fitter.x, place) for _, place in leaves])
        self._centres, self._used = torch.from_numpy(centres).float(), torch.from_numpy(weights != 0).float()
        unlimited = np.full(fitter.n_outputs, -np.inf), np.full(fitter.n_outputs, np.inf)
        limits = np.array([leaf.limits or unlimited for leaf, _ in leaves], np.float32)
        self._limits = torch.from_numpy(limits)[..., None].unbind(1)
        self.leaf_weight = _parameter(weights)  # [leaves, terms, outputs]
        self.leaf_bias = _parameter(np.stack([leaf.bias for leaf, _ in leaves]) + (centres[:, None] @ weights)[:, 0])

    def set_progress(self, progress: float) -> None:
        self._sharpness = self._config.sharpness * _SHARPENING**progress

    def rate_factor(self, parameter_name: str) -> float:
        return 0.3 if parameter_name.startswith("leaf") and not self._classifies else 1.0

    def loss(self, batch: Batch) -> Tensor:
        """The expected loss of the leaf that a row is sent to, which asks each leaf to be right alone."""
        inputs, leaf_inputs, y = batch
        margins = self._sharpness * (self.offsets - (inputs * F.normalize(self.directions, dim=0)).sum(1))
        reach = (F.logsigmoid(torch.cat([margins, -margins], 1).clamp(-30, 30)) @ self._paths).clamp(min=-30).exp()
        bias, weights = self._leaves()
        if not weights.shape[1]:
            losses = -y @ bias.log_softmax(1).T if self._classifies else (bias - y[:, None]).square().mean(2)
            return (reach * losses).sum(1).mean()
        # [leaves, outputs, rows]: a softmax across so few outputs is slow unless the rows come last
        outputs = (weights.transpose(1, 2).flatten(0, 1) @ leaf_inputs.T).view(*bias.shape, -1) + bias[:, :, None]
        if self._classifies:
            losses = -(outputs.log_softmax(1) * y.T).sum(1)
        else:
            losses = (outputs.clamp(*self._limits) - y.T).square().mean(1)
        return (reach.T * losses).sum(0).mean()

    def _leaves(self) -> tuple[Tensor, Tensor]:
        weights = self.leaf_weight * self._used
        return self.leaf_bias - (self._centres[:, :, None] * weights).sum(1), weights

    @torch.no_grad()
    def hardened(self, tree: Node) -> Node:
        directions = F.normalize(self.directions, dim=0).T.double().numpy()
        splits = zip(directions, self.offsets.tolist(), self._whitening, strict=True)
        leaves: Iterator[tuple[Floats, ...]] = zip(*(part.double().numpy() for part in self._leaves()), strict=True)

        def rebuilt(node: Node) -> Node:
            if isinstance(node, Leaf):
                bias, weights = next(leaves)
                return replace(node, bias=bias, weights=None if node.weights is None else weights)
            split, (direction, offset, (centre, whiten)) = node.split, next(splits)
            if isinstance(split, Sum):
                weights = direction[: len(centre)] @ whiten
                split = Sum(split.terms, tuple(weights.tolist()), float(offset + weights @ centre))
            return Branch(split, rebuilt(node.yes), rebuilt(node.no))

        return rebuilt(tree)


def _whitening(values: Floats) -> tuple[Floats, Floats]:
    centre, spread = values.mean(1), values.std(1)
    spread = np.where(spread > 1e-9 * np.abs(centre), spread, np.maximum(np.abs(centre), 1.0))
    scaled = (values - centre[:, None]) / spread[:, None]
    correlation = scaled @ scaled.T / values.shape[1] + 0.01 * np.eye(len(values))
    return centre, np.linalg.inv(np.linalg.cholesky(correlation)) / spread


def _centre(x: Floats, place: Place) -> Floats:
    return np.asarray(x.take(place.rows, axis=0).sum(0) / max(len(place.rows), 1))


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(values).float().contiguous())
